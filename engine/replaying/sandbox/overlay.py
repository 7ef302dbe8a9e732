"""A private copy of the files that a candidate writes, kept in a scratch folder.

The candidate reads back what it wrote, and the real files never change. This module only maps
paths and makes copies. `files` sends Python's file functions through it.
"""

import atexit
import errno
import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable

_MAX_COPIED = 128 << 20
_MAX_COPIED_TO_APPEND = 1 << 20
_STREAMS = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/stdout", "/dev/stderr")
_STREAM_FOLDERS = ("/dev/fd/", "/dev/pts/", "/proc/self/fd/")


class CannotCopyError(Exception):
    """A write cannot be discarded without the candidate noticing. The text says why."""


@functools.cache
def scratch_folder() -> str:
    """The one folder in which this process really writes while it replays."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="replay-engine-"))
    atexit.register(_remove_scratch, folder, os.getpid())
    os.mkdir(os.path.join(folder, "tmp"))
    return folder


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_stream(path: str) -> bool:
    """Whether the path names a terminal, a descriptor or `/dev/null`, and not a stored file."""
    return path in (*_STREAMS, os.devnull) or path.startswith(_STREAM_FOLDERS)


class Overlay:
    """Every path that its methods take is absolute, with its links resolved."""

    def __init__(self) -> None:
        self._base = os.path.join(scratch_folder(), "base")
        self.in_use = os.path.isdir(self._base)
        """False until the first write, so that reads cost nothing until then."""
        self.keep = False
        """Set if a copy is still open when the replay ends, and must outlive it."""
        self._folder = os.path.join(scratch_folder(), os.urandom(8).hex())
        self._hollow: set[str] = set()
        """Large files that were opened to append. Their copies have their size but not their text.
        """
        if self.in_use:
            shutil.copytree(self._base, self._folder)

    def copy_path(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._folder, drive.replace(":", ""), rest.lstrip(os.sep))

    def find(self, path: str) -> str | None:
        """The copy that stands for the path, if there is one. A real folder stands for itself."""
        copy = self.copy_path(path)
        return copy if os.path.lexists(copy) and not os.path.isdir(path) else None

    def to_read(self, path: str) -> str | None:
        if path in self._hollow:
            raise CannotCopyError("it is read after an append, and is too large to copy")
        return self.find(path)

    def to_write(self, path: str, flags: int) -> str:
        """Makes the copy that is to be opened with these flags. Fails as the real file would."""
        copy = self.make_room(path)
        if flags & os.O_TRUNC:
            self._hollow.discard(path)
        only_appends = flags & os.O_APPEND and not flags & os.O_RDWR
        if os.path.lexists(copy) or not os.path.lexists(path):
            return copy if only_appends else self.to_read(path) or copy
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            raise _error(errno.EISDIR, path)
        if not stat.S_ISREG(found.st_mode):
            raise CannotCopyError("it is a device or a pipe")
        if flags & os.O_EXCL:
            raise _error(errno.EEXIST, path)
        if not os.access(path, os.W_OK):
            raise _error(errno.EACCES, path)
        if flags & os.O_TRUNC or (only_appends and found.st_size > _MAX_COPIED_TO_APPEND):
            with open(copy, "wb") as file:
                file.truncate(found.st_size)
            self._hollow |= set() if flags & os.O_TRUNC else {path}
        else:
            check_size(path)
            shutil.copy2(path, copy)
        return copy

    def make_room(self, path: str) -> str:
        """The place for a new entry. Raises as the real folder would, if it is missing."""
        parent = os.path.dirname(path)
        if not os.path.isdir(parent) and not os.path.isdir(self.copy_path(parent)):
            raise _error(errno.ENOENT, path)
        self.in_use = True
        os.makedirs(self.copy_path(parent), exist_ok=True)
        return self.copy_path(path)

    def added_names(self, folder: str) -> Iterable[str]:
        """The entries that the candidate has added to a real folder."""
        copy = self.copy_path(folder)
        names = os.listdir(copy) if os.path.isdir(copy) else ()
        return [name for name in names if not os.path.lexists(os.path.join(folder, name))]

    def save_as_base(self) -> None:
        """Has later overlays start with these files, such as a folder that an import has made."""
        if self.in_use:
            shutil.copytree(self._folder, self._base, dirs_exist_ok=True)

    def discard(self) -> None:
        if self.in_use and not self.keep:
            shutil.rmtree(self._folder, ignore_errors=True)


def check_size(path: str) -> None:
    if os.path.getsize(path) > _MAX_COPIED:
        raise CannotCopyError(f"it is larger than {_MAX_COPIED >> 20} MiB")


def _remove_scratch(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
