"""Makes the engine safe to enter from a finalizer.

The garbage collector runs finalizers in the middle of any other code, on any thread. They reach
capture when they close a generator, start a task or make a call, as the SDKs' clients do. So
capture changes context variables only through this module, and its locks are re-entrant.
"""

import atexit
import gc
import threading
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Generic, TypeVar

_T = TypeVar("_T")

# Both callbacks are written in C, since one in Python would swallow a Ctrl-C. Each keeps the phase
# and the details that it is called with: the first for the process, the second for the thread.
_gc_phase = Exception("stop")
_here = threading.local()
gc.callbacks.extend((_gc_phase.__init__, partial(setattr, _here)))  # type: ignore[misc]
# gevent's `threading.local` fails in the collections that come after this.
atexit.register(gc.callbacks.remove, gc.callbacks[-1])
_spared: list[Context] = []


def collecting() -> bool:
    """Whether the collector has interrupted this thread, and so is what runs the caller."""
    phase = _gc_phase.args
    return phase[0] == "start" and phase[1] is getattr(_here, "start", None)


def assign(variable: ContextVar[_T], value: _T) -> None:
    """`variable.set(value)`, which keeps the old contents in memory while a collection lasts.

    Python 3.11 collects inside `ContextVar.set` and `copy_context`, and crashes if a finalizer's
    change frees what they were reading: https://github.com/python/cpython/issues/148891
    """
    if _gc_phase.args[0] == "stop":
        _spared.clear()
    elif collecting():
        _spared.append(copy_context())
    variable.set(value)


class context_value(Generic[_T]):
    """Runs a block with a context variable set. The variable must have a default.

    It takes no token. On Python 3.11 a finalizer that reads a variable during its `reset` leaves
    a dangling pointer in that variable's cache.
    """

    __slots__ = ("_in_finalizer", "_previous", "_value", "_variable")

    def __init__(self, variable: ContextVar[_T], value: _T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._previous, self._in_finalizer = self._variable.get(), collecting()
        assign(self._variable, self._value)

    def __exit__(self, kind: object, *_: object) -> None:
        # An abandoned coroutine is closed in the context of whoever happens to free it.
        if collecting() and not self._in_finalizer:
            return
        if kind is not GeneratorExit or self._variable.get() is self._value:
            assign(self._variable, self._previous)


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
