"""The OpenAI Agents SDK: its tools, its sessions, its results and its trace exporter."""

from types import ModuleType
from typing import Any

from replay_engine.adapters.openai_agents import actions, sessions, tools, traces
from replay_engine.capture.values.encode import compare_as


def patch(package: ModuleType) -> None:
    """Patches the whole package at once, since its private modules differ between versions."""
    for part in (tools, actions, sessions, traces):
        part.patch(package)
    compare_as(package.result.RunResultBase, _answer)


def _answer(result: Any) -> Any:
    paused = getattr(result, "interruptions", None)
    return {"awaits approval": [item.name for item in paused]} if paused else result.final_output
