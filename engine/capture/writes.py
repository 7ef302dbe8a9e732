"""Notes which files an agent writes outside its tools, so that a replay can tell a new write.

Only a digest of each file's name is kept. The digests are those of the whole process, because
which run happens to open a log or fill a cache is chance.

An audit hook would see more, but any hook at all doubles the time of `copy.deepcopy`.
"""

import builtins
import functools
import hashlib
import io
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import Any

from replay_engine.capture.boundary import scope_variable

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC

_MAX_KEPT = 64
_VARYING = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])[a-z]*\d[a-z0-9]*")

_written: dict[str, None] = {}
"""The latest digests, oldest first."""


class BuiltinWrapper:
    """Stands in for a built-in function, where a Python function would behave otherwise.

    It does not become a method in a class, it can be pickled, and it is found in sets such as
    `os.supports_dir_fd`.
    """

    def __init__(self, wrapped: Any) -> None:
        self.original: Any = wrapped.original if isinstance(wrapped, BuiltinWrapper) else wrapped
        functools.update_wrapper(self, self.original)
        self.reference = f"{self.original.__module__}:{self.original.__name__}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.original(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return (other.original if isinstance(other, BuiltinWrapper) else other) is self.original

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.reference,)


def name_digest(path: str) -> str:
    """A digest that is equal for files whose names differ only in their dates and ids."""
    name = _VARYING.sub("#", os.path.basename(path).lower())
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]


def written_names() -> tuple[str, ...]:
    return tuple(sorted(_written.copy()))


@functools.cache
def watch_writes() -> None:
    """Starts to take notes. Each function is then called just as before, and noted afterwards."""
    is_one = builtins.open is io.open
    builtins.open = _Watched(builtins.open, _opened)
    io.open = builtins.open if is_one else _Watched(io.open, _opened)
    os.open = _Watched(os.open, _opened_by_flags)
    os.rename, os.replace = _Watched(os.rename, _renamed), _Watched(os.replace, _renamed)
    for module in filter(None, map(sys.modules.get, ("sqlite3", "sqlite3.dbapi2"))):
        vars(module)["connect"] = _Watched(module.connect, _connected)


class _Watched(BuiltinWrapper):
    def __init__(self, wrapped: Any, written_path: Callable[..., object]) -> None:
        super().__init__(wrapped)
        self._wrapped, self._written_path = wrapped, written_path

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._wrapped(*args, **kwargs)
        scope = scope_variable.get()
        if scope and not scope.executing and not scope.handler.replays:
            path = self._written_path(*args, **kwargs)
            if isinstance(path, str | bytes | os.PathLike):
                _note(name_digest(os.fsdecode(path)))
        return result


def _note(digest: str) -> None:
    _written.pop(digest, None)
    _written[digest] = None
    for oldest in list(_written)[:-_MAX_KEPT]:
        _written.pop(oldest, None)


def _opened(file: object = None, mode: object = "r", *_: object, **__: object) -> object:
    return None if set("wax+").isdisjoint(str(mode)) else file


def _opened_by_flags(path: object = None, flags: int = 0, *_: object, **__: object) -> object:
    return path if flags & WRITE_FLAGS else None


def _renamed(src: object = None, dst: object = None, *_: object, **__: object) -> object:
    return dst


def _connected(database: object = None, *_: object, **__: object) -> object:
    return database
