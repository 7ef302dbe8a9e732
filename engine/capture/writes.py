"""Notes which files an agent writes outside its tools, so that a replay can tell a new write.

Only a digest of each file's name is kept. The digests are those of the whole process, because
which run happens to open a log or fill a cache is chance.
"""

import functools
import hashlib
import os
import re
import sys
from typing import Any

from replay_engine.capture.boundary import scope_variable

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC

_MAX_KEPT = 64
# For each audit event, which of its arguments is the file.
_EVENTS = {"open": 0, "os.rename": 1, "os.truncate": 0, "sqlite3.connect": 0}
_VARYING = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])[a-z]*\d[a-z0-9]*")

_written: dict[str, None] = {}
"""The latest digests, oldest first."""


def name_digest(path: str) -> str:
    """A digest that is equal for files whose names differ only in their dates and ids."""
    name = _VARYING.sub("#", os.path.basename(path).lower())
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def written_names() -> tuple[str, ...]:
    return tuple(sorted(_written.copy()))


@functools.cache
def watch_writes() -> None:
    """Starts to take notes. The hook only reads, so it cannot change what the agent does."""
    sys.addaudithook(_note_write)


def _note_write(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (event == "open" and not (args[2] or 0) & WRITE_FLAGS):
        return
    scope, path = scope_variable.get(), args[_EVENTS[event]]
    if scope and not scope.executing and not scope.handler.replays:
        if isinstance(path, str | bytes | os.PathLike):
            digest = name_digest(os.fsdecode(path))
            _written.pop(digest, None)
            _written[digest] = None
            for oldest in list(_written)[:-_MAX_KEPT]:
                _written.pop(oldest, None)
