"""Turns SIGTERM and Ctrl-C into a request to stop, so that finished work is not lost."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

GRACE_S = 5.0


class StopRequest:
    """The first signal gives work in flight `GRACE_S` seconds. A second raises at once."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._deadline = float("inf")

    @property
    def requested(self) -> bool:
        return self.signal is not None

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def request(self, number: int, _: FrameType | None = None) -> None:
        if self.requested:
            raise KeyboardInterrupt
        self.signal, self._deadline = number, time.monotonic() + GRACE_S


@contextmanager
def on_signals(*, interactive: bool = False) -> Iterator[StopRequest]:
    """Catches both signals in the block. With `interactive`, Ctrl-C is left to the debugger."""
    stop = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    before = {
        signal.SIGTERM: signal.signal(signal.SIGTERM, stop.request),
        signal.SIGINT: signal.signal(
            signal.SIGINT, (lambda *_: None) if interactive else stop.request
        ),
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
