"""Makes capture safe to enter from a finalizer.

The garbage collector runs finalizers in the middle of any other code, on any thread. They reach
capture when they close a generator, start a task or make a call, as the SDKs' clients do. So
capture changes context variables only through this module, and its locks are re-entrant.
"""

import gc
import threading
from contextlib import suppress
from contextvars import Context, ContextVar, Token, copy_context
from typing import Generic, TypeVar

_T = TypeVar("_T")

# The callback is written in C, and keeps its arguments. One in Python would swallow a Ctrl-C.
_collection = Exception("stop")
gc.callbacks.append(_collection.__init__)  # type: ignore[misc]
_spared: list[Context] = []


def collecting() -> bool:
    """Whether the collector is at work. What it has interrupted must not be waited for."""
    return bool(_collection.args[0] == "start")


def assign(variable: ContextVar[_T], value: _T) -> Token[_T]:
    """`variable.set(value)`."""
    _spare_context()
    return variable.set(value)


class setting(Generic[_T]):
    """Runs a block with a context variable set."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[_T], value: _T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = assign(self._variable, self._value)

    def __exit__(self, *_: object) -> None:
        _spare_context()
        try:
            self._variable.reset(self._token)
        except ValueError:
            return  # an abandoned coroutine, closed in a context that it never changed


class Signal:
    """Wakes one thread. Unlike `threading.Event`, it holds no lock that `set` would wait for."""

    def __init__(self) -> None:
        self._unset = threading.Lock()
        self.clear()

    def is_set(self) -> bool:
        return not self._unset.locked()

    def set(self) -> None:
        if self._unset.locked():
            with suppress(RuntimeError):  # another thread came first
                self._unset.release()

    def clear(self) -> None:
        self._unset.acquire(blocking=False)

    def wait(self, timeout: float = -1) -> None:
        if self._unset.acquire(timeout=timeout):
            self.set()


def _spare_context() -> None:
    """Keeps the context's present contents in memory until the collection is over.

    Python 3.11 collects inside `ContextVar.set` and `copy_context`, and crashes if a finalizer's
    change frees what they were reading: https://github.com/python/cpython/issues/148891
    """
    if collecting():
        _spared.append(copy_context())
    elif _spared:
        _spared.clear()
