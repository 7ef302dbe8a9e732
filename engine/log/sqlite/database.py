"""One SQLite file, shared safely between threads and processes, and across `fork`."""

import hashlib
import os
import sqlite3
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay_engine.errors import LogError, NewerFormatError
from replay_engine.log.sqlite.locks import FileLock
from replay_engine.schemas.codec import FORMAT_VERSION

_PATIENCE_S = 30.0
_WAL_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Layout:
    """What a file holds."""

    noun: str
    application_id: int
    script: str
    """Sets up an empty file, in one transaction."""
    pragmas: str = ""
    """What must be chosen before that."""


class Database:
    """Connects on demand, so it may be used again after `close`. Raises only `LogError`.

    No cursor outlives a call, and so a slow reader holds up neither a checkpoint nor a fork.
    """

    def __init__(self, path: Path, layout: Layout, *, create: bool) -> None:
        self.path = path
        self._layout = layout
        self._create = create
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._mutex = threading.RLock()
        # Before 3.51.3, SQLite can corrupt a file that two processes write and checkpoint at once.
        self._writer = self.lock("lock")
        with _registry:
            _databases.add(self)

    def lock(self, name: str, subject: str | None = None) -> FileLock:
        """A lock that lies beside the file."""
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
        with self._mutex:
            try:
                yield self._connect()
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from error

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction. Once committed it survives the process, though not always a power cut."""
        with self.reading() as connection, self._exclusively():
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def close(self) -> None:
        """The last connection to close folds the write-ahead log into the file."""
        with self._mutex:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        if not self._writer.acquire(_PATIENCE_S):
            raise TimeoutError(f"another process has kept it locked for {_PATIENCE_S:.0f} s")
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
        self.close()  # What went to a file that has been deleted, nobody could ever read.
        if not inode:
            self._make_file()
        connection = self._open()
        try:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
            if self._is_blank(connection):
                with self._exclusively():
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
        with self._exclusively(), suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def _open(self) -> sqlite3.Connection:
        # Even a reader of a WAL database needs files beside it, unless it is told that none writes.
        frozen = not os.access(self.path.parent, os.W_OK) and not os.path.exists(f"{self.path}-wal")
        return sqlite3.connect(
            self.path.absolute().as_uri() + ("?immutable=1" if frozen else "?mode=rw"),
            uri=True,
            timeout=_PATIENCE_S,
            isolation_level=None,
            check_same_thread=False,
        )

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        """Raises for a file that is neither blank nor ours."""
        # Asked first, because another process may set the file up between two questions.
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


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry = threading.RLock()
_forking: list[Database] = []


def _before_fork() -> None:
    # A child that inherits a connection believes that it holds the parent's locks, even through
    # connections that it opens later. So none is open at a fork, and both sides connect again.
    _registry.acquire()
    for database in list(_databases):
        database._mutex.acquire()
        _forking.append(database)
        database.close()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._mutex.release()
    _registry.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
