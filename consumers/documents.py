"""Runs as JSON, for `--json` and the dashboard's API. Each key is a Python attribute's name."""

from dataclasses import asdict

from replay_engine.jsontext import Json
from replay_engine.runs.run import Run
from replay_engine.runs.search import decoded
from replay_engine.runs.snapshot import RunSnapshot
from replay_engine.runs.steps import ModelStep, Step, ToolStep
from replay_engine.store.reader import RunEntry
from replay_engine.stored import Raised


def entry_document(run: Run) -> Json:
    entry = RunEntry.of(run)
    return {name: getattr(entry, name) for name in entry.__dataclass_fields__}


def run_document(run: Run) -> Json:
    return {
        **_attributes(run, "id", "name", "tags", "status", "started_us", "input", "output"),
        "error": _error(run.error),
        "stop": run.stop and asdict(run.stop),
        **_attributes(run, "fault", "notes", "commit", "origin", "baseline_id"),
        "steps": [step_document(step) for step in run.steps],
    }


def step_document(step: Step) -> Json:
    document = _attributes(
        step, "index", "parent", "kind", "name", "agent", "branch", "status", "duration_us"
    )
    if isinstance(step, ModelStep):
        document |= _attributes(step, "provider", "model", "revision", "parameters", "text")
        document["tool_calls"] = [asdict(call) for call in step.tool_calls]
        document["provider_calls"] = [asdict(call) for call in step.provider_calls]
        document["usage"] = asdict(step.usage)
        document["request"] = decoded(lambda: step.request)
    else:
        document |= _attributes(step, "arguments", "result")
    if isinstance(step, ToolStep):
        document["effect"] = step.effect
    # Release 0.1.0 gave these two sources one name.
    source = "substituted" if step.source in ("error", "live") else step.source
    return document | {"error": _error(step.error), "source": source, "substitute": step.substitute}


def snapshot_document(run: Run, snapshot: RunSnapshot) -> Json:
    prompt = snapshot.model_step.prompt if snapshot.model_step else None
    return {
        "id": run.id,
        "step": step_document(snapshot.step),
        "model_step": snapshot.model_step and snapshot.model_step.index,
        "system": prompt.system if prompt else "",
        "messages": [asdict(message) for message in prompt.messages] if prompt else [],
        "in_flight": [_call(step) for step in snapshot.in_flight],
        "requested": [asdict(call) for call in snapshot.requested],
        "usage": asdict(snapshot.usage),
        "state": snapshot.state,
    }


def _call(step: Step) -> Json:
    arguments = None if isinstance(step, ModelStep) else step.arguments
    return _attributes(step, "index", "kind", "name") | {"arguments": arguments}


def _attributes(source: object, *names: str) -> dict[str, Json]:
    return {name: getattr(source, name) for name in names}


def _error(error: Raised | None) -> Json:
    return error and {"type": error.type, "message": error.message}
