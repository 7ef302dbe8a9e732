"""Reads a topic once, up to its end at the start of the scan, as whole runs in bounded memory."""

import json
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing

from replay_engine.log.protocol import Entry, Log, Spans
from replay_engine.rules import Rules
from replay_engine.runs.run import Run
from replay_engine.runs.selection import start_offsets
from replay_engine.schemas.trace import UNSEQUENCED, Tagged
from replay_engine.store.buffer import EventBuffer, RecentIds
from replay_engine.store.records import ReadStats, trace_event, trace_events

_REMEMBERED_RUNS = 250_000


def scan(
    log: Log, topic: str, from_offset: str | None, rules: Rules, stats: ReadStats
) -> Generator[Run, None, None]:
    """Yields every run that starts in the range, once each, oldest first.

    Runs are buffered while memory allows, which is some thousands of events. That lets them be
    sorted, and lets a conflicting event after a run's end make it incomplete. A run that is not
    whole when memory is full is yielded last.
    """
    held = log.spans(topic)
    starts = start_offsets(from_offset, held, topic)
    spans = {partition: range(starts[partition], span.stop) for partition, span in held.items()}
    late = _LateTags(log, topic, held)
    closed = RecentIds(_REMEMBERED_RUNS)
    with closing(EventBuffer(rules)) as buffer:
        for record in log.read(topic, spans):
            event = trace_event(topic, record, stats)
            if event is None or event.seq == UNSEQUENCED:
                continue
            if event.run_id not in buffer:
                if event.run_id in closed:
                    continue
                if event.seq and starts[record.partition]:
                    closed.add(event.run_id)
                    stats.skipped += 1
                    continue
            buffer.add(event)
            while (oldest := buffer.overflow()) is not None:
                if run := buffer.whole(oldest, late.of(oldest)):
                    closed.add(oldest)
                    yield run
                else:
                    buffer.spill(oldest)
        yield from _remaining(buffer, late, _still_running(log, topic, held, buffer), stats)


def _remaining(
    buffer: EventBuffer, late: "_LateTags", still_running: set[str], stats: ReadStats
) -> Iterator[Run]:
    in_memory: list[Run] = []
    for run_id in buffer:
        on_disk = buffer.on_disk(run_id)
        run = buffer.take(run_id, late.of(run_id))
        if run.ended is None and run_id in still_running:
            stats.skipped += 1
        elif on_disk:
            yield run
        else:
            in_memory.append(run)
    # Partitions arrive one stretch at a time. Within one, the order of the log settles ties.
    yield from sorted(in_memory, key=lambda run: run.started_us)


class _LateTags:
    """Tags added after the end. They may lie anywhere in the topic, so they are read first."""

    def __init__(self, log: Log, topic: str, spans: Spans) -> None:
        # As text they take a tenth of the room of their events.
        self._lines: dict[str, str] = defaultdict(str)
        for record in log.read(topic, spans, kinds=("tags",)):
            event = record.event if isinstance(record, Entry) else None
            if isinstance(event, Tagged) and event.seq == UNSEQUENCED:
                self._lines[event.run_id] += json.dumps([event.timestamp_us, event.tags]) + "\n"

    def of(self, run_id: str) -> list[Tagged]:
        lines = dict.fromkeys(self._lines.get(run_id, "").splitlines())
        return [
            Tagged(run_id=run_id, seq=UNSEQUENCED, timestamp_us=timestamp_us, tags=tags)
            for timestamp_us, tags in map(json.loads, lines)
        ]


def _still_running(log: Log, topic: str, read: Spans, buffer: EventBuffer) -> set[str]:
    """Buffered runs with events past the range read. They count as skipped, not incomplete."""
    now = log.spans(topic)
    beyond = {p: range(span.stop, now[p].stop) for p, span in read.items() if p in now}
    records = log.read(topic, beyond) if any(beyond.values()) else ()
    events = trace_events(topic, records, ReadStats.quiet())
    return {e.run_id for e in events if e.seq != UNSEQUENCED and e.run_id in buffer}
