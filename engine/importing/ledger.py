"""Appends runs to a topic, leaving out every event that it already holds."""

from collections.abc import Sequence
from contextlib import suppress

from replay_engine.errors import UnknownTopicError
from replay_engine.importing.fields import Malformed
from replay_engine.log.protocol import Entry, Event, Log
from replay_engine.schemas.trace import UNSEQUENCED, TraceEvent

_BATCH_EVENTS = 4000
_BATCH_BYTES = 8 * 2**20


class Ledger:
    """With `indexed`, each run is looked up. Otherwise the topic's ids are read once.

    Kafka finds a run by the time in its id, which for an import says nothing of where it lies.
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

    def has_whole(self, run_id: str) -> bool:
        if self._has_ended is not None:
            return self._has_ended.get(run_id, False)
        return any(event.kind == "run_ended" for event in self._held(run_id))

    def add(self, events: Sequence[TraceEvent]) -> bool:
        """Queues what the topic lacks of one run. Returns whether it lacked anything."""
        run_id = events[0].run_id
        late = [event for event in events if event.seq == UNSEQUENCED]
        if not late and self._has_ended and self._has_ended.get(run_id):
            return False
        held = self._held(run_id)
        if any(event.kind == "run_ended" for event in held):
            events = late
        by_seq = {event.seq: event for event in held if event.seq != UNSEQUENCED}
        if any(by_seq.get(event.seq, event) != event for event in events):
            raise Malformed(
                f"the log holds the start of run {run_id} with other contents, and cannot be "
                "changed. Import with the settings of the first try, or into another --topic"
            )
        missing = [
            event
            for event in events
            if event.seq not in by_seq and (event.seq != UNSEQUENCED or event not in held)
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

    def _held(self, run_id: str) -> list[TraceEvent]:
        if self._has_ended is not None and run_id not in self._has_ended:
            return []
        if run_id in self._batched:
            self.flush()
        try:
            found = self._log.find(self._topic, run_id)
        except UnknownTopicError:
            return []
        events: list[Event] = [entry.event for entry in found if isinstance(entry, Entry)]
        return [event for event in events if isinstance(event, TraceEvent)]


def _size(event: TraceEvent) -> int:
    return len(getattr(event, "body", None) or b"") + len(getattr(event, "payload", None) or "")
