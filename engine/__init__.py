"""Record LLM agents, replay candidates against the recording, and diff their decisions.

These names are the public interface. Each is imported when first used, so that an agent does not
pay at start-up for what only a replay needs.
"""

from typing import TYPE_CHECKING

from replay_engine.exports import lazy_exports

if TYPE_CHECKING:
    from replay_engine.capture.boundary import is_replaying
    from replay_engine.capture.inputs import now, random, track_state, uuid4
    from replay_engine.capture.local_model import model
    from replay_engine.capture.tools import acall_tool, call_tool, recorded, tool
    from replay_engine.diffing.verdicts import Result, diff_runs
    from replay_engine.errors import (
        InputError,
        LogError,
        MissError,
        RecordingError,
        RefusedError,
        ReplayEngineError,
        RunNotFoundError,
        UsageError,
    )
    from replay_engine.recording.agents import agent
    from replay_engine.recording.setup import configure, flush
    from replay_engine.recording.tags import current_run, tag_run
    from replay_engine.replaying.in_process import areplay_run, replay_run
    from replay_engine.runs.run import Run
    from replay_engine.runs.steps import ModelStep, Step, ToolStep, ValueStep
    from replay_engine.store.reader import list_runs, load_run

__all__ = [
    "InputError",
    "LogError",
    "MissError",
    "ModelStep",
    "RecordingError",
    "RefusedError",
    "ReplayEngineError",
    "Result",
    "Run",
    "RunNotFoundError",
    "Step",
    "ToolStep",
    "UsageError",
    "ValueStep",
    "acall_tool",
    "agent",
    "areplay_run",
    "call_tool",
    "configure",
    "current_run",
    "diff_runs",
    "flush",
    "is_replaying",
    "list_runs",
    "load_run",
    "model",
    "now",
    "random",
    "recorded",
    "replay_run",
    "tag_run",
    "tool",
    "track_state",
    "uuid4",
]

_MODULES = {
    "capture.boundary": "is_replaying",
    "capture.inputs": "now random track_state uuid4",
    "capture.local_model": "model",
    "capture.tools": "acall_tool call_tool recorded tool",
    "diffing.verdicts": "Result diff_runs",
    "errors": " ".join(name for name in __all__ if name.endswith("Error")),
    "recording.agents": "agent",
    "recording.setup": "configure flush",
    "recording.tags": "current_run tag_run",
    "replaying.in_process": "areplay_run replay_run",
    "store.reader": "list_runs load_run",
    "runs.run": "Run",
    "runs.steps": "ModelStep Step ToolStep ValueStep",
}

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(globals(), _MODULES)


def __dir__() -> list[str]:
    return list(__all__)
