"""Spares a replay the SDKs' waits between retries. An answer from the log needs no patience."""

from contextvars import ContextVar
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.capture.boundary import Scope, current_scope
from replay_engine.finalizers import assign

_hurried: ContextVar[Scope | None] = ContextVar("replay_engine_hurried", default=None)


def hurry(scope: Scope | None) -> None:
    """Says that the latest request in this scope failed by an answer, or with `None` did not."""
    if _hurried.get() is not scope:
        assign(_hurried, scope)


def _is_hurried() -> bool:
    then, now = _hurried.get(), current_scope()
    if then is None or now is None:
        return False
    return then.handler is now.handler and then.parent == now.parent


class _Sleeper:
    """Stands for `time`, `anyio` or `asyncio` inside the one module that holds a retry loop."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def sleep(self, seconds: float, *args: Any, **kwargs: Any) -> Any:
        return self._module.sleep(0 if _is_hurried() else seconds, *args, **kwargs)


def patch_sleep(module: ModuleType) -> None:
    for name in ("time", "anyio", "asyncio"):
        if isinstance(clock := getattr(module, name, None), ModuleType):
            setattr(module, name, _Sleeper(clock))


def patch_tenacity(module: ModuleType) -> None:
    """google-genai waits through tenacity, as do the retries of several frameworks."""
    for name in ("wait_exponential_jitter", "wait_exponential", "wait_random_exponential"):
        wrap(getattr(module, name), "__call__", _wait)


def _wait(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return 0.0 if _is_hurried() else method(*args, **kwargs)
