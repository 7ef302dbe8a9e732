"""Skips an SDK's waits between retries when the failure that it retries came from the log."""

from contextvars import ContextVar
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.capture.boundary import Scope, current_scope
from replay_engine.finalizers import assign

_skipping_in: ContextVar[Scope | None] = ContextVar("replay_engine_hurried", default=None)


def skip_waits_in(scope: Scope | None) -> None:
    """Skips waits in this scope, whose latest request got a recorded failure. `None` ends that."""
    if _skipping_in.get() is not scope:
        assign(_skipping_in, scope)


def _skips_waits() -> bool:
    then, now = _skipping_in.get(), current_scope()
    if then is None or now is None:
        return False
    return then.handler is now.handler and then.parent == now.parent


class _SleepProxy:
    """Replaces `time`, `anyio` or `asyncio` in the one SDK module that holds a retry loop."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def sleep(self, seconds: float, *args: Any, **kwargs: Any) -> Any:
        return self._module.sleep(0 if _skips_waits() else seconds, *args, **kwargs)


def patch_sleep(module: ModuleType) -> None:
    for name in ("time", "anyio", "asyncio"):
        if isinstance(clock := getattr(module, name, None), ModuleType):
            setattr(module, name, _SleepProxy(clock))


def patch_tenacity(module: ModuleType) -> None:
    """google-genai waits through tenacity, as do the retries of several frameworks."""
    for name in ("wait_exponential_jitter", "wait_exponential", "wait_random_exponential"):
        wrap(getattr(module, name), "__call__", _wait)


def _wait(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return 0.0 if _skips_waits() else method(*args, **kwargs)
