"""Pins the wall clock to the recording's, for code that runs in a replayed run and no other."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import FrameType

from replay_engine.capture.boundary import scope_variable
from replay_engine.permission import is_permitted
from replay_engine.replaying.replayer import Replayer

# A signature or a certificate checked against last month's time would be refused.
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


@contextmanager
def pinning() -> Iterator[None]:
    """While open, `time.time`, `datetime.now`, `date.today` and their kin ask the current run.

    `time.monotonic`, on which time-outs rest, is left alone.
    """
    import time_machine

    # A test may be travelling already. Outside a run its time still holds.
    outer = time_machine.traveller_stack[-1:]

    def time_ns() -> int:
        scope = scope_variable.get()
        replayer = scope.handler if scope else None
        if isinstance(replayer, Replayer) and replayer.active:
            if not is_permitted() and not _needs_real_time(sys._getframe(1)):
                return replayer.time_ns()
        return outer[0].time_ns() if outer else time_machine.escape_hatch.time.time_ns()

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
