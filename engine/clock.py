"""The engine's own clock and ids. A replay pins the candidate's clock, never this one."""

import os
import time
from collections.abc import Callable


def now_us() -> int:
    """Microseconds since the Unix epoch."""
    return time.time_ns() // 1000


def steady_clock() -> Callable[[], int]:
    """Returns a `now_us` that never runs backwards, and stays fast while a replay pins the time."""
    offset = now_us() * 1000 - time.monotonic_ns()
    return lambda: (offset + time.monotonic_ns()) // 1000


def new_id(timestamp_us: int | None = None, entropy: bytes | None = None) -> str:
    """A UUIDv7. It holds its own time, which tells a reader where in a topic to look for the run.

    The same time and the same ten bytes of `entropy` give the same id.
    """
    milliseconds = (now_us() if timestamp_us is None else timestamp_us) // 1000
    raw = bytearray(milliseconds.to_bytes(6) + (entropy or os.urandom(10))[:10])
    raw[6] = raw[6] & 0x0F | 0x70
    raw[8] = raw[8] & 0x3F | 0x80
    text = raw.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def id_time_us(run_id: str) -> int | None:
    """When a UUIDv7 was made, or `None` for any other id."""
    if len(run_id) != 36 or run_id[14] != "7":
        return None
    try:
        return int(run_id[:8] + run_id[9:13], 16) * 1000
    except ValueError:
        return None
