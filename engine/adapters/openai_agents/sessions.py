"""Captures the runner's use of a `Session`. A replay reads the recorded history, and adds none."""

import sys
from dataclasses import replace
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.adapters.storage import StorageAccess, value_step
from replay_engine.calls import Outcome
from replay_engine.capture.invocation import ResultCodec
from replay_engine.capture.saved import note_saved
from replay_engine.capture.values.decode import restore
from replay_engine.capture.values.encode import store
from replay_engine.stored import Stored

_WRITES = ("add_items", "clear_session", "run_compaction")


def patch(module: ModuleType) -> None:
    wrap(module, "_call_session_method", _call)


def _call(function: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    def real() -> Any:
        return function(method, *args, **kwargs)

    name = getattr(method, "__name__", "")
    session = {"session": getattr(getattr(method, "__self__", None), "session_id", None)}
    if name == "get_items":
        step = value_step("agents:session", session | {"limit": kwargs.get("limit")})
        return StorageAccess(step, ResultCodec(_save, _load)).amake(real)
    if name == "pop_item":
        step = value_step("agents:session.pop", session)
        return StorageAccess(replace(step, kind="tool", effect="write")).amake(real)
    if name == "add_items" and args:
        note_saved("session", "items", args[0], append=True)
    return StorageAccess().amake(real) if name in _WRITES else real()


def _window() -> Any:
    """Where a session tells the runner that it has cut the history short."""
    return sys.modules["agents.memory.session"]._current_history_window.get()


def _save(items: Any) -> Outcome:
    return Outcome(result=store({"items": items, "limit": _window() and _window().limit}))


def _load(outcome: Outcome) -> Any:
    recorded = restore(outcome.result or Stored())
    if window := _window():
        window.limit = recorded["limit"]
    return recorded["items"]
