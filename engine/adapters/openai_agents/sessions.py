"""Captures the runner's use of a `Session`. A replay reads the recorded history, and adds none."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.adapters.storage import StorageAccess, state_of_store, state_step, value_step
from replay_engine.calls import Outcome
from replay_engine.capture.boundary import current_state
from replay_engine.capture.invocation import ResultCodec
from replay_engine.capture.saved import note_saved
from replay_engine.capture.values.decode import restore
from replay_engine.capture.values.encode import store
from replay_engine.stored import Stored

_WRITES = ("add_items", "clear_session", "run_compaction")


def patch(package: ModuleType) -> None:
    persistence = sys.modules.get("agents.run_internal.session_persistence")
    if hasattr(persistence, "_call_session_method"):
        wrap(persistence, "_call_session_method", _through_helper)
    else:
        for name in ("run", "run_streamed"):
            wrap(package.run.AgentRunner, name, _patch_session_class)


def _through_helper(function: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    real = partial(function, method, *args, **kwargs)
    name, session = getattr(method, "__name__", ""), getattr(method, "__self__", None)
    return _access(session, name, real, args, kwargs)


def _patch_session_class(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Before 0.20 the runner calls a session directly, and a session needs no base class."""
    kind = type(kwargs.get("session"))
    for name in ("get_items", "pop_item", *_WRITES):
        if inspect.isfunction(inspect.getattr_static(kind, name, None)):
            wrap(kind, name, _directly)
    return run(*args, **kwargs)


def _directly(method: Any, session: Any, /, *args: Any, **kwargs: Any) -> Any:
    real = partial(method, session, *args, **kwargs)
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("replay_engine."):
        frame = frame.f_back
    # The class is patched only once a run has used it, so the user's own calls cannot be steps.
    by_runner = frame is not None and frame.f_globals.get("__name__", "").startswith("agents.run")
    return _access(session, method.__name__, real, args, kwargs) if by_runner else real()


def _access(owner: Any, name: str, real: Callable[[], Any], args: Any, kwargs: Any) -> Any:
    session = {"session": getattr(owner, "session_id", None)}
    # The items so far, which only the replay of a conversation keeps.
    kept: list[Any] = [] if current_state().carried is None else state_of_store(owner, list)
    if name == "get_items":
        limit = kwargs.get("limit")
        step = state_step("agents:session", session, limit=limit)

        def keep(items: list[Any]) -> None:
            kept[:] = items
            current_state().leave_state(
                step, lambda: store({"items": kept, "limit": None, "all": True})
            )

        return StorageAccess(step, ResultCodec(_save, partial(_load, limit)), on_result=keep).amake(
            real
        )
    if name == "pop_item":
        del kept[-1:]
        step = value_step("agents:session.pop", session)
        return StorageAccess(replace(step, kind="tool", effect="write")).amake(real)
    if name == "add_items" and args:
        note_saved("session", "items", args[0], append=True)
        kept += args[0]
    if name == "clear_session":
        kept.clear()
    return StorageAccess().amake(real) if name in _WRITES else real()


def _window() -> Any:
    """Where a session tells the runner that it has cut the history short."""
    variable = getattr(sys.modules["agents.memory.session"], "_current_history_window", None)
    return variable and variable.get()


def _save(items: Any) -> Outcome:
    return Outcome(result=store({"items": items, "limit": _window() and _window().limit}))


def _load(limit: int | None, outcome: Outcome) -> Any:
    recorded = restore(outcome.result or Stored())
    if window := _window():
        window.limit = recorded["limit"]
    return recorded["items"][-limit:] if limit and "all" in recorded else recorded["items"]
