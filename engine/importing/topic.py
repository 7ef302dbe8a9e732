"""Appends imported runs to a topic in batches, without the events that it already holds."""

from collections.abc import Sequence
from contextlib import suppress

from replay_engine.errors import UnknownTopicError
from replay_engine.importing.fields import FormatError
from replay_engine.log.protocol import Entry, Log
from replay_engine.schemas.trace import UNSEQUENCED, TraceEvent

_BATCH_EVENTS = 4000
_BATCH_BYTES = 8 * 2**20


class TopicWriter:
    """With `indexed`, it looks up each run. Otherwise it first reads all of the topic's run ids.

    Kafka is not indexed: it finds a run by the time in its id, which is not when it was imported.
    """

    def __init__(self, log: Log, topic: str, *, indexed: bool) -> None:
        self._log = log
        self._topic = topic
        self._batch: list[TraceEvent] = []
        self._batched: set[str] = set()
        self._bytes = 0
        self._has_ended: dict[str, bool] | None = None if indexed else {}
        if self._has_ended is not None:
            with suppress(UnknownTopicError):
                for entry in log.read(topic, kinds=("run_started", "run_ended")):
                    if isinstance(entry, Entry) and isinstance(entry.event, TraceEvent):
                        run_id, ended = entry.event.run_id, entry.event.kind == "run_ended"
                        self._has_ended[run_id] = ended or self._has_ended.get(run_id, False)

    def is_complete(self, run_id: str) -> bool:
        if self._has_ended is not None:
            return self._has_ended.get(run_id, False)
        return any(event.kind == "run_ended" for event in self._stored_events(run_id))

    def add(self, events: Sequence[TraceEvent]) -> bool:
        """Queues those of a run's events that the topic lacks. Returns whether there were any."""
        run_id = events[0].run_id
        late = [event for event in events if event.seq == UNSEQUENCED]
        if not late and self._has_ended and self._has_ended.get(run_id):
            return False
        stored = self._stored_events(run_id)
        if any(event.kind == "run_ended" for event in stored):
            events = late
        by_seq = {event.seq: event for event in stored if event.seq != UNSEQUENCED}
        if any(by_seq.get(event.seq, event) != event for event in events):
            raise FormatError(
                f"the log holds the start of run {run_id} with other contents, and cannot be "
                "changed. Import with the settings of the first try, or into another --topic"
            )
        missing = [
            event
            for event in events
            if event.seq not in by_seq and (event.seq != UNSEQUENCED or event not in stored)
        ]
        if self._has_ended is not None and not self._has_ended.get(run_id):
            self._has_ended[run_id] = any(event.kind == "run_ended" for event in events)
        self._batch += missing
        self._batched.add(run_id)
        self._bytes += sum(map(_size, missing))
        if len(self._batch) >= _BATCH_EVENTS or self._bytes >= _BATCH_BYTES:
            self.flush()
        return bool(missing)

    def flush(self) -> None:
        if self._batch:
            self._log.append(self._topic, self._batch)
        self._batch, self._batched, self._bytes = [], set(), 0

    def _stored_events(self, run_id: str) -> list[TraceEvent]:
        if self._has_ended is not None and run_id not in self._has_ended:
            return []
        if run_id in self._batched:
            self.flush()
        try:
            found = self._log.find(self._topic, run_id)
        except UnknownTopicError:
            return []
        return [e.event for e in found if isinstance(e, Entry) and isinstance(e.event, TraceEvent)]


def _size(event: TraceEvent) -> int:
    return len(getattr(event, "body", None) or b"") + len(getattr(event, "payload", None) or "")
