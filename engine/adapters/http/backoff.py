"""Skips an SDK's waits, between retries and between polls, after an answer from the log."""

from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple

from replay_engine.adapters.patch import replace_attribute, wrap
from replay_engine.capture.boundary import Scope, current_scope
from replay_engine.finalizers import assign


class LoggedAnswer(NamedTuple):
    """The latest request of a task or thread got a recorded answer."""

    scope: Scope
    failed: bool


_latest: ContextVar[LoggedAnswer | None] = ContextVar("replay_engine_hurried", default=None)


def note_answer(answer: LoggedAnswer | None) -> None:
    """`None` says that a new request is being made."""
    if _latest.get() is not answer:
        assign(_latest, answer)


def _skips_waits(*, only_after_failure: bool) -> bool:
    latest, now = _latest.get(), current_scope()
    if latest is None or now is None or (only_after_failure and not latest.failed):
        return False
    return latest.scope.handler is now.handler and latest.scope.parent == now.parent


class _SleepProxy:
    """Replaces `time`, `anyio` or `asyncio` in the one SDK module that holds a loop with a wait."""

    def __init__(self, module: ModuleType, only_after_failure: bool) -> None:
        self._module, self._only_after_failure = module, only_after_failure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def sleep(self, seconds: float, *args: Any, **kwargs: Any) -> Any:
        skips = _skips_waits(only_after_failure=self._only_after_failure)
        return self._module.sleep(0 if skips else seconds, *args, **kwargs)


def patch_retries(module: ModuleType, only_after_failure: bool = True) -> None:
    for name in ("time", "anyio", "asyncio"):
        if isinstance(clock := getattr(module, name, None), ModuleType):
            replace_attribute(module, name, _SleepProxy(clock, only_after_failure))


def patch_polls(module: ModuleType) -> None:
    patch_retries(module, only_after_failure=False)


def patch_tenacity(module: ModuleType) -> None:
    """google-genai waits through tenacity, as do the retries of several frameworks."""
    for name in ("wait_exponential_jitter", "wait_exponential", "wait_random_exponential"):
        wrap(getattr(module, name), "__call__", _wait)


def _wait(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return 0.0 if _skips_waits(only_after_failure=True) else method(*args, **kwargs)
