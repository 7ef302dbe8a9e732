"""Captures smolagents: its tools, and the memory that an agent keeps with `run(reset=False)`.

A `CodeAgent` still runs its model's code in a replay. Each tool that the code calls is a step.
"""

import copy
import functools
import sys
from types import ModuleType
from typing import Any

from replay_engine.adapters.in_memory import InMemoryHistory
from replay_engine.adapters.patch import with_attributes, wrap
from replay_engine.adapters.tools import as_step
from replay_engine.capture.boundary import guarded, unless_replaying
from replay_engine.capture.values.encode import compare_as


def patch_tools(module: ModuleType) -> None:
    wrap(module.Tool, "__call__", _call)


def patch_agents(module: ModuleType) -> None:
    _MEMORY.patch(module.AgentMemory)
    compare_as(module.RunResult, lambda result: result.output)
    compare_as(sys.modules["smolagents.agent_types"].AgentText, str)


def _call(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    with guarded():
        if tool.name != "final_answer":
            # A tool's `setup` may load a model or connect, which only a tool that runs needs.
            defers_setup = unless_replaying(False, True) and not tool.is_initialized
            function = _with_setup(tool) if defers_setup else tool.forward
            if hasattr(function, "__source__"):  # `@tool` made it, and gave it a false `self`.
                function = function.__wrapped__
            changed = {"is_initialized": True} if defers_setup else {}
            step = as_step(tool.name, function, shown=str, since=2)
            tool = with_attributes(tool, forward=step, **changed)
    return method(tool, *args, **kwargs)


def _with_setup(tool: Any) -> Any:
    @functools.wraps(tool.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        tool.setup()
        return tool.forward(*args, **kwargs)

    return forward


def _save(memory: Any) -> list[Any]:
    """The steps without their copies of earlier requests, and with each error as its message."""
    steps = [copy.copy(step) for step in vars(memory)["steps"]]
    for step in steps:
        members = vars(step)
        members |= dict.fromkeys(
            members.keys() & {"model_input_messages", "model_output_message", "action_output"}
        )
        if members.get("error"):
            members["error"] = str(members["error"])
    return steps


def _load(memory: Any, steps: list[Any]) -> dict[str, Any]:
    for step in steps:
        if getattr(step, "error", None):
            error = sys.modules["smolagents.utils"].AgentError
            step.error, message = error.__new__(error, step.error), step.error
            step.error.message = message
    return {"steps": steps}


_CLASSES = ("MemoryStep", "ToolCall", "Timing", "TokenUsage")
_MEMORY = InMemoryHistory(
    "smolagents:memory",
    ("steps",),
    _save,
    _load,
    classes=lambda: [getattr(sys.modules["smolagents.memory"], name) for name in _CLASSES],
)
