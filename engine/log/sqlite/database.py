"""One SQLite file and its locks, shared safely between threads and processes, and across `fork`."""

import hashlib
import os
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay_engine.errors import LogError, NewerFormatError
from replay_engine.permission import permitted
from replay_engine.schemas.codec import FORMAT_VERSION

_TIMEOUT_S = 30.0
_WAL_BYTES = 4 << 20

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class _Connection(sqlite3.Connection):
    """A class of its own, so that a replay's sandbox can tell it from the user's connections."""


class FileLock:
    """An exclusive lock between processes, which the kernel releases when its holder dies.

    Use each instance from one thread at a time.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        _locks.add(self)

    @property
    def held(self) -> bool:
        return self._descriptor is not None

    def acquire(self, timeout: float = 0) -> bool:
        """Waits up to `timeout` seconds, and returns whether it got the lock. Raises `OSError`."""
        deadline = time.monotonic() + timeout
        pause = 0.0002
        self._descriptor = descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            while True:
                try:
                    _lock(descriptor)
                except (BlockingIOError, PermissionError):
                    if time.monotonic() >= deadline:
                        self._close()
                        return False
                    time.sleep(pause)
                    pause = min(pause * 2, 0.005)
                else:
                    return True
        except BaseException:
            self._close()
            raise

    def release(self) -> None:
        if self._descriptor is not None:
            _unlock(self._descriptor)
            self._close()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


@dataclass(frozen=True, slots=True)
class Layout:
    """The schema of one kind of file. Messages call the file by its `noun`."""

    noun: str
    application_id: int
    script: str
    """Sets up an empty file, in one transaction."""
    pragmas: str = ""
    """Settings that must be made before the first table exists."""


class Database:
    """Connects on demand, so it may be used again after `close`. Raises only `LogError`.

    No cursor outlives a call, so a slow reader holds up neither a checkpoint nor a fork.
    """

    def __init__(self, path: Path, layout: Layout, *, create: bool) -> None:
        self.path = path
        self._layout = layout
        self._create = create
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self.replacements = 0
        """How often the file has gone while it was open. A new one may get the same inode."""
        self._mutex = threading.RLock()
        # Before 3.51.3, SQLite can corrupt a file that two processes write and checkpoint at once.
        self._writer = self.lock("lock")
        with _databases_lock:
            _databases.add(self)

    def lock(self, name: str, subject: str | None = None) -> FileLock:
        """A lock whose file lies beside the database."""
        if subject is not None:
            name += f"-{hashlib.sha256(subject.encode()).hexdigest()[:12]}"
        return FileLock(Path(f"{os.path.realpath(self.path)}-{name}"))

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.reading() as connection:
            return connection.execute(sql, parameters).fetchall()

    def page(self, sql: str, parameters: Sequence[object], max_bytes: int) -> list[Any]:
        """The first rows of a query, until their last columns add up to `max_bytes`."""
        rows = []
        with self.reading() as connection:
            cursor = connection.execute(sql, parameters)
            for row in cursor:
                rows.append(row)
                max_bytes -= 256 + (len(row[-1]) if isinstance(row[-1], bytes) else 0)
                if max_bytes <= 0:
                    break
            cursor.close()
        return rows

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._mutex, permitted():  # A replay in this process must not divert the log.
            try:
                yield self._connect()
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction. Once committed it survives the process, though not always a power cut."""
        with self.reading() as connection, self._write_lock():
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def close(self) -> None:
        """Closes the connection. The last to close merges the write-ahead log into the file."""
        with self._mutex:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        if not self._writer.acquire(_TIMEOUT_S):
            raise TimeoutError(f"another process has kept it locked for {_TIMEOUT_S:.0f} s")
        try:
            yield
        finally:
            self._writer.release()

    def _connect(self) -> sqlite3.Connection:
        inode = 0
        with suppress(FileNotFoundError):
            inode = os.stat(self.path).st_ino
        if self._connection is not None and inode == self._inode:
            return self._connection
        self.replacements += self._connection is not None
        self.close()  # The file was deleted or replaced, so writes to the old one would be lost.
        if not inode:
            self._make_file()
        connection = self._open()
        try:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
            if self._is_blank(connection):
                with self._write_lock():
                    if self._is_blank(connection):
                        self._set_up(connection)
            self._inode = os.stat(self.path).st_ino
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _make_file(self) -> None:
        if not self._create:
            raise LogError(
                f"There is no {self._layout.noun} at {self.path}. Record a run first, "
                "try `replay-engine demo`, or name another log with --log."
            )
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._write_lock(), suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def _open(self) -> sqlite3.Connection:
        # Reading a WAL database creates files beside it, unless it is opened as immutable.
        frozen = not os.access(self.path.parent, os.W_OK) and not os.path.exists(f"{self.path}-wal")
        return _Connection(
            self.path.absolute().as_uri() + ("?immutable=1" if frozen else "?mode=rw"),
            uri=True,
            timeout=_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
        )

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        """Whether the file is still empty. Raises for another program's, or a newer release's."""
        # This comes first, because another process may set the file up between these queries.
        has_objects = connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
        [(owner,)] = connection.execute("PRAGMA application_id")
        [(version,)] = connection.execute("PRAGMA user_version")
        if not owner and not has_objects:
            return True
        if owner != self._layout.application_id:
            raise LogError(
                f"{self.path} is an SQLite database, but no replay-engine {self._layout.noun}. "
                "It was left as it is. Name another file."
            )
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"{self.path} was written by a newer replay-engine (format {version}; this "
                f"release reads up to {FORMAT_VERSION}). Upgrade replay-engine."
            )
        return False

    def _set_up(self, connection: sqlite3.Connection) -> None:
        connection.executescript(
            f"""{self._layout.pragmas}
            PRAGMA journal_mode = WAL;
            BEGIN IMMEDIATE;
            {self._layout.script}
            PRAGMA application_id = {self._layout.application_id};
            PRAGMA user_version = {FORMAT_VERSION};
            COMMIT;"""
        )

    def _explain(self, error: Exception) -> LogError:
        noun = self._layout.noun
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if self.path.is_dir():
            return LogError(f"{self.path} is a folder, not a {noun}. Name a file.")
        if code == sqlite3.SQLITE_NOTADB:
            return LogError(
                f"{self.path} is no replay-engine {noun}: it is not an SQLite database. "
                "Name another file; a suite is read with --suite or `import`."
            )
        remedies = {
            sqlite3.SQLITE_CORRUPT: "Restore a copy, or salvage it with sqlite3's .recover.",
            sqlite3.SQLITE_FULL: "Free some space.",
        }
        remedy = remedies.get(code, "It must be on a local disk that you may write to.")
        return LogError(f"Cannot use the {noun} {self.path}: {error}. {remedy}")


_locks: weakref.WeakSet[FileLock] = weakref.WeakSet()
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_databases_lock = threading.RLock()
_held_for_fork: list[Database] = []


def _before_fork() -> None:
    # A child that inherits a connection believes that it holds the parent's locks, even through
    # connections that it opens later. So none is open at a fork, and both sides connect again.
    _databases_lock.acquire()
    for database in list(_databases):
        database._mutex.acquire()
        _held_for_fork.append(database)
        database.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._mutex.release()
    _databases_lock.release()


def _in_child() -> None:
    # A child that kept the descriptor would keep the lock alive after its parent's death.
    for lock in _locks:
        lock._close()
    _after_fork()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
