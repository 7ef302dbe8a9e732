"""The `Log` protocol: append-only topics of events, split into partitions by key.

Nothing here updates or deletes an event. Back-end errors are raised as `LogError`. Framing,
compression and chunks stay behind this interface: callers see whole events.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias

from replay_engine.errors import LogError
from replay_engine.schemas.results import ResultEvent
from replay_engine.schemas.trace import TraceEvent

Event: TypeAlias = TraceEvent | ResultEvent
Spans: TypeAlias = Mapping[int, range]
"""Offsets, by partition."""


@dataclass(frozen=True, slots=True)
class Entry:
    """An event and where it lies. For an event in chunks, `offset` is the first chunk's."""

    partition: int
    offset: int
    event: Event
    log_time_us: int
    """When the record was appended, which for an imported run is not when it happened."""


@dataclass(frozen=True, slots=True)
class BadRecord:
    """A record that is foreign, corrupt or from a newer release. Readers report it and go on."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    reason: str

    def __str__(self) -> str:
        return f"{self.topic}, partition {self.partition}, offset {self.offset}: {self.reason}"


@dataclass(frozen=True, slots=True)
class TopicInfo:
    """A topic's settings. `None` means that the log would not say."""

    partitions: int
    compacted: bool | None = False
    retention_ms: int | None = -1
    retention_bytes: int | None = -1


class Subscription(Protocol):
    """One reader that follows a topic, alone or as a member of a group. Use from one thread."""

    def poll(self, timeout: float) -> list[Entry | BadRecord]:
        """A bounded batch. Waits up to `timeout` seconds. Keep calling it while paused."""

    def assigned(self) -> set[int]:
        """The partitions that are this member's now."""

    def revoked(self) -> set[int]:
        """Partitions taken away since the last call. Forget their uncommitted work.

        Call it after each `poll` and before using that batch: a partition that came back
        starts again from its committed offset.
        """

    def pause(self, paused: bool) -> None:
        """Stops or resumes fetching, for partitions assigned later too."""

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Stores where the group resumes. Skips partitions of others, and never waits long."""

    def lag(self) -> dict[int, int]:
        """Records not yet polled, by assigned partition."""

    def close(self) -> None:
        """Finishes the last commit and leaves the group."""


class Log(Protocol):
    """An immutable event log. Safe to share between threads."""

    def __enter__(self) -> Self:
        """The log itself, to be closed on exit."""

    def __exit__(self, *exception: object) -> None:
        """Closes it."""

    def create(self, topic: str, partitions: int | None = None) -> bool:
        """Creates the topic with safe settings, unless it exists. Returns whether it did."""

    def describe(self, topic: str) -> TopicInfo:
        """Raises `UnknownTopicError`, as every reading method does."""

    def append(self, topic: str, events: Sequence[Event]) -> None:
        """Blocks until the events are stored, in order, each under its own key.

        Creates a missing topic, and refuses a compacted one.
        """

    def set_aside(self, topic: str, record: BadRecord) -> None:
        """Appends the record's own bytes, with its position and reason, to a dead-letter topic."""

    def spans(self, topic: str) -> dict[int, range]:
        """The offsets that each partition holds now."""

    def read(
        self, topic: str, spans: Spans | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Entry | BadRecord]:
        """Streams `spans`, by default all that is there now, in order within each partition.

        With `kinds`, other events are passed over as cheaply as the back end can.
        """

    def find(self, topic: str, key: str) -> list[Entry | BadRecord]:
        """Every event under one key, in order, without scanning the topic where it can."""

    def keys(self, topic: str, fragment: str, limit: int) -> list[str]:
        """Up to `limit` distinct keys that start or end with `fragment`."""

    def subscribe(self, topic: str, start: Mapping[int, int], group: str | None) -> Subscription:
        """Follows a topic from `start`, except where the group has committed an offset."""

    def close(self) -> None:
        """Releases connections."""


class Outbox(Protocol):
    """Where the recorder puts events: a local disk, never the network."""

    def has_room(self) -> bool:
        """Whether a new run may start. Cheap, and never blocks."""

    def put(self, topic: str, events: Sequence[TraceEvent]) -> None:
        """Blocks until the events would survive `kill -9` of this process."""

    def drain(self, timeout: float) -> bool:
        """Waits until everything put has reached the log. Returns whether it has."""

    def close(self) -> None:
        """Stops background work. What is undelivered stays on disk for the next process."""


logger = logging.getLogger("replay_engine")


class UnusableTopicError(LogError):
    """The log answers, but refuses this topic, offset, group or event. Retrying would not help."""


def check_topic(topic: str, info: "TopicInfo") -> None:
    """Refuses a compacted topic, and warns of finite retention."""
    if info.compacted:
        raise UnusableTopicError(
            f"The topic {topic!r} is compacted, so Kafka keeps only the last event of each run. "
            "Set its cleanup.policy to delete, or use another topic."
        )
    if any(limit is not None and limit >= 0 for limit in (info.retention_ms, info.retention_bytes)):
        logger.warning(
            "The topic %r has finite retention, so Kafka will delete old events. "
            "Set retention.ms and retention.bytes to -1 to keep them.",
            topic,
        )
