"""Tells a run's events from whatever else a topic holds."""

from collections.abc import Iterable

from replay_engine.log.protocol import BadRecord, Entry
from replay_engine.schemas.results import Divergence, Summary, Verdict
from replay_engine.schemas.trace import TraceEvent
from replay_engine.store.stats import ReadStats


def trace_event(topic: str, record: Entry | BadRecord, stats: ReadStats) -> TraceEvent | None:
    """The record's event. Anything but a trace event is reported instead."""
    if isinstance(record, BadRecord):
        stats.bad(record)
        return None
    event = record.event
    if event.kind == "divergence" or event.kind == "verdict" or event.kind == "summary":
        stats.bad(_misplaced(topic, record, event))
        return None
    return event


def trace_events(
    topic: str, records: Iterable[Entry | BadRecord], stats: ReadStats
) -> list[TraceEvent]:
    events = (trace_event(topic, record, stats) for record in records)
    return [event for event in events if event is not None]


def _misplaced(topic: str, entry: Entry, event: Divergence | Verdict | Summary) -> BadRecord:
    from replay_engine.schemas.codec import encode

    reason = f"it is a result event ({event.kind}), not part of a run"
    return BadRecord(topic, entry.partition, entry.offset, None, encode(event), reason)
