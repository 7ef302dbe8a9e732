"""Waits for what another thread or process does, however busy the machine is."""

import time
from pathlib import Path

PATIENCE_S = 120
"""The limit on any wait for something that must happen. It guards against hangs, not slowness."""


def eventually(condition, patience=PATIENCE_S, pause=0.02):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


def whole_lines(path):
    """The lines of a file that a process may still be writing, without an unfinished last one."""
    written = Path(path).read_bytes() if Path(path).exists() else b""
    return [line.decode() for line in written.split(b"\n")[:-1]]
