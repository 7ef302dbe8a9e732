"""Ends a candidate that is left waiting after its attempt has stopped.

A stop is raised in the task or thread that made the call. In many frameworks that is a worker, and
its parent then waits on a queue for a result that never comes.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from replay_engine.capture.boundary import in_scope
from replay_engine.errors import ReplayStopped
from replay_engine.replaying.replayer import Replayer

_GRACE_SECONDS = 0.2
"""How long a candidate has to unwind by itself."""
_WAITING_MODULES = ("threading", "queue", "concurrent.futures._base")


class Interrupter:
    """Cancels the tasks of a stopped attempt, and wakes the main thread if it waits for another."""

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer
        self._wakes_main_thread = False
        self._cancelled: set[Any] = set()
        replayer.on_stop = self._start

    @contextmanager
    def watching_thread(self) -> Iterator[None]:
        """Surrounds a candidate that runs in this thread. Only the main one can be woken."""
        wakeable = threading.current_thread() is threading.main_thread()
        if not wakeable or not hasattr(signal, "SIGURG"):
            yield
            return
        # This signal is ignored by default, so one that arrives late does no harm.
        previous = signal.signal(signal.SIGURG, self._wake)
        self._wakes_main_thread = True
        try:
            yield
        finally:
            self._wakes_main_thread = False
            signal.signal(signal.SIGURG, previous or signal.SIG_DFL)

    @contextmanager
    def watching_task(self) -> Iterator[None]:
        """Surrounds a candidate that runs in the caller's task, which must not stay cancelled."""
        import asyncio

        task: Any = asyncio.current_task()
        self._replayer.state.tasks.append(task)
        try:
            yield
        finally:
            if task in self._cancelled:
                task.uncancel()

    def _start(self) -> None:
        with in_scope(None):
            threading.Thread(target=self._interrupt, name="replay-engine-stop", daemon=True).start()

    def _interrupt(self) -> None:
        while True:
            time.sleep(_GRACE_SECONDS)
            if not self._replayer.active:
                return
            for task in list(self._replayer.state.tasks):
                with suppress(RuntimeError):  # Its loop is closed.
                    task.get_loop().call_soon_threadsafe(self._cancel, task)
            if self._wakes_main_thread:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _cancel(self, task: Any) -> None:
        if self._replayer.active and task not in self._cancelled:
            self._cancelled.add(task)
            task.cancel()

    def _wake(self, number: int, frame: FrameType | None) -> None:
        # Code that is doing anything but waiting is left to finish it.
        waits = frame is not None and frame.f_globals.get("__name__") in _WAITING_MODULES
        if waits and self._replayer.active and self._replayer.stop:
            raise ReplayStopped(self._replayer.stop.message)
