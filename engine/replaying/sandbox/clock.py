"""Pins the wall clock to the recording's, for code that runs in a replayed run and no other."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import FrameType

from replay_engine.permission import is_permitted
from replay_engine.replaying.sandbox import current_replayer

# These modules get the real time. Signing or checking a certificate with an old time would fail.
_REAL_CLOCK = (
    "azure.",
    "botocore.",
    "google.auth.",
    "google.oauth2.",
    "http.cookiejar.",
    "importlib.",
    "kafka.",
    "logging.",
    "msal.",
    "replay_engine.clock.",
    "replay_engine.consumers.workers.",
    "replay_engine.log.",
    "replay_engine.replaying.",
    "ssl.",
)


class PinnedClock:
    """An attempt's wall clock: the recorded time of the latest answer, running on from there."""

    def __init__(self, start_us: int) -> None:
        self._start_us = start_us
        self._lock = threading.RLock()
        self.restart()

    def restart(self) -> None:
        self._pin = self._start_us * 1000, time.monotonic_ns()

    def advance_to(self, recorded_us: int) -> None:
        """Jumps to a recorded time, unless the clock has already jumped to a later one."""
        with self._lock:
            if recorded_us * 1000 > self._pin[0]:
                self._pin = recorded_us * 1000, time.monotonic_ns()

    def time_ns(self) -> int:
        recorded_ns, since_ns = self._pin
        return recorded_ns + time.monotonic_ns() - since_ns


@contextmanager
def pinned_wall_clock() -> Iterator[None]:
    """Makes `time.time`, `datetime.now`, `date.today` and the like use the current run's clock.

    `time.monotonic` is left alone, because time-outs rely on it.
    """
    import time_machine

    # The user's test may be using time-machine too. Outside a run, its time still applies.
    outer = time_machine.traveller_stack[-1:]

    def time_ns() -> int:
        if (replayer := current_replayer()) and replayer.active:
            if not is_permitted() and not _needs_real_time(sys._getframe(1)):
                return replayer.clock.time_ns()
        try:
            return outer[0].time_ns() if outer else time_machine.escape_hatch.time.time_ns()
        except ValueError:  # another thread has just ended the replay, and the clock is real again
            return time.time_ns()

    with time_machine.travel(timedelta()) as traveller:
        traveller.time_ns = time_ns  # type: ignore[method-assign]
        yield


def _needs_real_time(frame: FrameType | None) -> bool:
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith(_REAL_CLOCK):
            return True
        if not module.startswith(("email.", "time_machine.", "_pydatetime.")):
            return False
        frame = frame.f_back  # these only pass the question on
    return False
