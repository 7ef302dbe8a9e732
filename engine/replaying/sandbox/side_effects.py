"""Says which writes are allowed, and reports those that were discarded or refused."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from types import FrameType
from typing import Literal, NoReturn

from replay_engine.calls import Untested
from replay_engine.capture.branches import calling_line
from replay_engine.capture.writes import name_digest
from replay_engine.replaying.sandbox import current_replayer
from replay_engine.replaying.sandbox.overlay import is_stream, is_within, scratch_folder
from replay_engine.runs.run import Stop

_MAX_LISTED = 20
_CACHE_FOLDERS = {".cache", "Caches", "__pycache__"}
_LOGGERS = ("logging", "loguru", "structlog")

_allow_lists: list[tuple[str, ...]] = []
_outside_runs: dict[str, Untested] = {}
_open_before: dict[str, Callable[[], bool]] = {}


@contextmanager
def allowing_writes(paths: Iterable[str]) -> Iterator[None]:
    """Allows these paths to code that belongs to no attempt, while the block lasts."""
    allowed = tuple(paths)
    _allow_lists.append(allowed)
    try:
        yield
    finally:
        _allow_lists.remove(allowed)


def is_allowed(path: str) -> bool:
    """Whether `--allow-write` covers the path."""
    return any(is_within(path, allowed) for allowed in _allowed())


def leads_to_allowed(folder: str) -> bool:
    return any(is_within(allowed, folder) for allowed in _allowed())


def is_writable(path: str) -> bool:
    """Whether the candidate may really write to the path."""
    return is_within(path, scratch_folder()) or is_stream(path) or is_allowed(path)


def discarded(path: str, rows: Literal["added", "changed"] | None = None) -> None:
    """Lists a write that went to a copy. One that the recording lacks forbids the answer "safe".

    `rows` is for a database. A recording shows at most that one was opened during a run.
    """
    replayer = current_replayer()
    text = f"A write to {shown(path)}{_from_line()} was discarded."
    if replayer is None:
        _add(_outside_runs, path, Untested(text))
        return
    recorded = replayer.baseline.typed_details.writes
    unseen = recorded is not None and name_digest(path) not in recorded
    if is_logging() or _is_cache(path):
        entry = Untested(text)
    elif rows == "changed" or (rows and unseen):
        entry = Untested(f"{text} The recording cannot show whether it is new.", changed=True)
    elif unseen:
        entry = Untested(f"{text} The recorded agent made no such write.", changed=True)
    else:
        entry = Untested(text)
    _add(replayer.state.discarded, path, entry)
    replayer.state.written.add(name_digest(path))


@contextmanager
def listing_if(path: str, was_written: Callable[[], bool]) -> Iterator[None]:
    """Lists a file that was open already, if `was_written` is true when an attempt ends."""
    _open_before[path] = was_written
    try:
        yield
    finally:
        _open_before.pop(path, None)


def forget(path: str) -> None:
    """Takes a file off the list, because the candidate made it and has removed it again."""
    replayer = current_replayer()
    (replayer.state.discarded if replayer else _outside_runs).pop(path, None)


def note_refused(what: str, allow: str) -> str:
    """Stops the attempt at its next call, or lists the refusal if there is none. Says why."""
    why = f"{what}{_from_line()} was refused"
    remedy = f"Put it in a @tool, or pass --allow-write {shown(allow)}"
    replayer = current_replayer()
    if replayer and replayer.active:
        replayer.set_stop(Stop("side_effect", f"{why}. {remedy}"))
    else:
        _add(_outside_runs, allow, Untested(f"Outside any run, {why}."))
    return f"{why}. {remedy}"


def refuse(what: str, allow: str) -> NoReturn:
    """Ends the attempt. Outside any run, the call fails as it would on a read-only disk."""
    message = note_refused(what, allow)
    replayer = current_replayer()
    if replayer and replayer.active:
        replayer.halt(Stop("side_effect", message))
    raise PermissionError(errno.EACCES, f"This process is replaying: {message}")


def take_outside_runs() -> list[Untested]:
    """What was discarded or refused outside any run since the last call."""
    for path, was_written in list(_open_before.items()):
        if was_written():
            text = f"A write to {shown(path)}, which was open before the replay, was discarded."
            _add(_outside_runs, path, Untested(text))
    return [entry for path in list(_outside_runs) if (entry := _outside_runs.pop(path, None))]


def is_logging() -> bool:
    """Whether a logging library is making the current call."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _LOGGERS:
        frame = frame.f_back
    return frame is not None


def shown(path: str) -> str:
    """The path as the user would type it."""
    folder = os.getcwd()
    return os.path.relpath(path, folder) if is_within(path, folder) else path


def _allowed() -> Iterator[str]:
    replayer = current_replayer()
    lists = [replayer.allow_write] if replayer else _allow_lists[-1:]
    return (os.path.realpath(path) for paths in lists for path in paths)


def _add(entries: dict[str, Untested], path: str, entry: Untested) -> None:
    # There is always room for the first that changed, since the answer depends on it.
    first_change = entry.changed and not any(one.changed for one in list(entries.values()))
    if first_change or (path not in entries and len(entries) < _MAX_LISTED):
        entries[path] = entry


def _is_cache(path: str) -> bool:
    home = os.environ.get("XDG_CACHE_HOME")
    if home and is_within(path, os.path.realpath(home)):
        return True
    return not _CACHE_FOLDERS.isdisjoint(PurePath(path).parts)


def _from_line() -> str:
    line = calling_line()
    return f" from {shown(line)}" if line else ""
