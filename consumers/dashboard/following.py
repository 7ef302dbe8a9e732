"""Follows a topic in the background, from before it exists and through outages."""

import logging
import os
import threading
import time
from contextlib import closing
from typing import Literal, Protocol, TypeAlias

from replay_engine.consumers.text import safe
from replay_engine.errors import LogError, ReplayEngineError, UnknownTopicError
from replay_engine.log import is_kafka, open_log
from replay_engine.log.protocol import BadRecord, Entry, Log
from replay_engine.settings import Settings
from replay_engine.store.records import ReadStats

State: TypeAlias = Literal["loading", "waiting", "live", "failing"]

_POLL_S = 0.25
_RETRY_S = 1.0
_QUIET_S = 5.0

logger = logging.getLogger("replay_engine.dashboard")


class Fold(Protocol):
    """State that is rebuilt from a topic."""

    kinds: frozenset[str]

    def clear(self) -> None: ...

    def add(self, entry: Entry, live: bool) -> None:
        """`live` is false for what the topic held when the reading began."""


class Connection:
    """The log, opened once it exists, and again when its file is replaced. It creates nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._log: Log | None = None
        self._inode: int | None = None

    def log(self) -> Log:
        """Raises `UnknownTopicError` while there is no file."""
        location = self._settings.log
        with self._lock:
            if not is_kafka(location) and "://" not in location and location != "off":
                inode = os.stat(location).st_ino if os.path.exists(location) else None
                if inode != self._inode:
                    self._inode = inode
                    self.close()
                if inode is None:
                    raise UnknownTopicError(f"There is no log at {location} yet.")
            if self._log is None:
                self._log = open_log(self._settings)
            return self._log

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            log.close()


class Follower:
    """Feeds a fold. Hold `lock` to read the fold."""

    def __init__(self, connection: Connection, topic: str, fold: Fold) -> None:
        self.topic = topic
        self.lock = threading.Lock()
        self.state: State = "loading"
        self.problem: str | None = None
        self.changes = 0
        self._stats = ReadStats(_report)
        self._connection = connection
        self._fold = fold
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"follow {topic}", daemon=True)

    @property
    def unreadable(self) -> int:
        return self._stats.undecodable

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._follow()
            except UnknownTopicError:
                if self.state != "waiting":
                    self._clear()
                    self._enter("waiting")
                self._stopping.wait(_POLL_S)
            except Exception as error:
                # A thread that died would leave the pages stale without a word.
                expected = isinstance(error, ReplayEngineError | OSError)
                self._enter("failing", str(error) if expected else f"unexpected {error!r}")
                self._stopping.wait(_RETRY_S)

    def _follow(self) -> None:
        """Reads from the start, for the topic may not be the one that was read before."""
        log = self._connection.log()
        spans = log.spans(self.topic)
        # All that a topic holds is news to those who were waiting for it.
        backlog = {} if self.state == "waiting" else {at: span.stop for at, span in spans.items()}
        start = {partition: span.start for partition, span in spans.items()}
        unread = {at: stop for at, stop in backlog.items() if spans[at]}
        with closing(log.subscribe(self.topic, start, None)) as subscription:
            self._enter("loading")
            self._clear()
            heard = time.monotonic()
            while not self._stopping.is_set() and self._connection.log() is log:
                records = subscription.poll(_POLL_S)
                with self.lock:
                    for record in records:
                        self._feed(record, record.offset >= backlog.get(record.partition, 0))
                        if record.offset + 1 >= unread.get(record.partition, 0):
                            unread.pop(record.partition, None)
                self.changes += bool(records)
                if records or (time.monotonic() - heard > _QUIET_S and self._reachable(log)):
                    heard = time.monotonic()
                elif self.state == "failing":
                    continue
                # The last offset may belong to a chunk or a marker, and so never be seen.
                if unread and not records and not any(subscription.lag().values()):
                    unread.clear()
                self._enter("loading" if unread else "live")

    def _reachable(self, log: Log) -> bool:
        """To a subscriber, a broker that is down looks like a quiet topic."""
        try:
            log.spans(self.topic)
        except UnknownTopicError:
            raise
        except LogError as error:
            self._enter("failing", str(error))
            return False
        return True

    def _feed(self, record: Entry | BadRecord, live: bool) -> None:
        if isinstance(record, BadRecord):
            reason = record.reason
        elif record.event.kind not in self._fold.kinds:
            reason = f"a {record.event.kind} event belongs in another topic"
        else:
            try:
                self._fold.add(record, live)
                return
            except (ValueError, LookupError, TypeError) as error:
                reason = f"one of its fields is malformed ({error!r:.200})"
        self._stats.bad(BadRecord(self.topic, record.partition, record.offset, None, None, reason))

    def _clear(self) -> None:
        with self.lock:
            self._fold.clear()
        self._stats = ReadStats(_report)

    def _enter(self, state: State, problem: str | None = None) -> None:
        if (state, problem) != (self.state, self.problem):
            self.state, self.problem = state, problem
            self.changes += 1
            if problem:
                logger.error("Cannot follow %s: %s", self.topic, safe(problem))


def _report(record: BadRecord) -> None:
    logger.warning("Skipped a record that cannot be read: %s", safe(str(record)))
