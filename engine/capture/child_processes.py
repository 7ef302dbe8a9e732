"""Keeps tools from running in the child processes that a replayed candidate starts.

An environment variable tells a child that it is part of a replay. The child refuses each call and
appends its name to the file that the variable names. The replaying process reads that file when an
attempt ends.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from replay_engine.calls import Call, ToolInvocation
from replay_engine.errors import RefusedError

VARIABLE = "REPLAY_ENGINE_REPLAYING"


def refuse_in_child(call: Call) -> NoReturn:
    """Reports the call to the replaying process, and raises `RefusedError`."""
    what = call.name if isinstance(call, ToolInvocation) else "a model"
    with suppress(OSError, KeyError):
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
        with open(os.open(os.environ[VARIABLE], flags, 0o600), "wb") as file:
            file.write(f"{what}\n".encode(errors="replace"))
    raise RefusedError(f"{what} was called in a child of a replaying process, and refused.")


def guard_child_process(call: Call) -> None:
    """Refuses tool and model calls. Recorded values such as `now()` are harmless, and go ahead."""
    if not isinstance(call, ToolInvocation) or call.kind == "tool":
        refuse_in_child(call)


@contextmanager
def marking_child_processes() -> Iterator[None]:
    """Tells every process that starts meanwhile that it is part of a replay."""
    import tempfile

    previous = os.environ.get(VARIABLE)
    name = f"replay-engine-{os.urandom(16).hex()}"
    path = os.environ[VARIABLE] = os.path.join(tempfile.gettempdir(), name)
    try:
        yield
    finally:
        os.environ.pop(VARIABLE, None)
        os.environ.update({VARIABLE: previous} if previous else {})
        with suppress(OSError):
            os.unlink(path)


def refused_in_children() -> list[str]:
    """The names of the calls that child processes have refused since the replay began."""
    with suppress(OSError, KeyError), open(os.environ[VARIABLE], "rb") as file:
        return file.read().decode(errors="replace").splitlines()
    return []
