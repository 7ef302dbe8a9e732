"""Spares a replay the SDKs' waits between retries. An answer from the log needs no patience."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any

from replay_engine.capture.boundary import Scope, current_scope
from replay_engine.capture.finalizers import assign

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


def _patch_sleep(module: ModuleType) -> None:
    for name in ("time", "anyio", "asyncio"):
        if isinstance(clock := getattr(module, name, None), ModuleType):
            setattr(module, name, _Sleeper(clock))


def _patch_tenacity(module: ModuleType) -> None:
    """google-genai waits through tenacity, as do the retries of several frameworks."""
    for name in ("wait_exponential_jitter", "wait_exponential", "wait_random_exponential"):
        strategy = getattr(module, name)
        strategy.__call__ = _unless_hurried(strategy.__call__)


def _unless_hurried(wait: Callable[..., float]) -> Callable[..., float]:
    @wraps(wait)
    def seconds(*args: Any, **kwargs: Any) -> float:
        return 0.0 if _is_hurried() else wait(*args, **kwargs)

    return seconds


PATCHES = (
    ("openai._base_client", _patch_sleep),
    ("anthropic._base_client", _patch_sleep),
    ("botocore.endpoint", _patch_sleep),
    ("google.genai._api_client", _patch_sleep),
    ("tenacity.wait", _patch_tenacity),
)
