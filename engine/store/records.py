"""Picks the events out of a topic's records, and reports the records that do not belong there."""

from collections.abc import Iterable, Iterator

from replay_engine.log.protocol import BadRecord, Entry
from replay_engine.schemas.results import ResultEvent
from replay_engine.schemas.trace import TraceEvent
from replay_engine.store.stats import ReadStats


def trace_event(topic: str, record: Entry | BadRecord, stats: ReadStats) -> TraceEvent | None:
    """The record's trace event. Any other record is reported to `stats`, and gives `None`."""
    if isinstance(record, BadRecord):
        stats.bad(record)
        return None
    event = record.event
    if event.kind == "divergence" or event.kind == "verdict" or event.kind == "summary":
        from replay_engine.schemas.codec import encode

        reason = f"it is a result event ({event.kind}), not part of a run"
        stats.bad(BadRecord(topic, record.partition, record.offset, None, encode(event), reason))
        return None
    return event


def trace_events(
    topic: str, records: Iterable[Entry | BadRecord], stats: ReadStats
) -> Iterator[TraceEvent]:
    return (event for record in records if (event := trace_event(topic, record, stats)))


def result_event(topic: str, record: Entry | BadRecord, stats: ReadStats) -> ResultEvent | None:
    """The record's result event. Any other record is reported to `stats`, and gives `None`."""
    if isinstance(record, BadRecord):
        stats.bad(record)
    elif isinstance(record.event, ResultEvent):
        return record.event
    else:
        reason = "it is a trace event, not a result. Check --results-topic."
        stats.bad(BadRecord(topic, record.partition, record.offset, None, None, reason))
    return None
