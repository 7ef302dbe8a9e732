"""Assembles whole runs from a topic that is being followed, and tracks the offsets to commit."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from replay_engine.log.protocol import BadRecord, Entry
from replay_engine.rules import Rules
from replay_engine.runs.run import Run, fold
from replay_engine.runs.selection import Selection
from replay_engine.schemas.trace import UNSEQUENCED, RunEnded, Tagged, TraceEvent
from replay_engine.store.buffer import EventBuffer, RecentIds
from replay_engine.store.records import ReadStats, trace_event, trace_events

IDLE_US = 3600 * 1_000_000
_recent_ids = partial(RecentIds, 50_000)

FindRecords: TypeAlias = Callable[[str], Iterable[Entry | BadRecord]]


@dataclass(frozen=True, slots=True)
class AssembledRun:
    """A run, and the offsets of its records."""

    run: Run
    partition: int
    first_offset: int
    last_offset: int


@dataclass(slots=True)
class _OpenRun:
    first_offset: int
    last_offset: int
    active_us: int


@dataclass(slots=True)
class _Partition:
    from_the_start: bool
    position: int = 0
    open: OrderedDict[str, _OpenRun] = field(default_factory=OrderedDict)
    """The run that has been quiet longest comes first."""
    unacknowledged: dict[str, int] = field(default_factory=dict)
    closed: RecentIds = field(default_factory=_recent_ids)
    timed_out: RecentIds = field(default_factory=_recent_ids)
    emitted: RecentIds = field(default_factory=_recent_ids)
    """Kept only when selecting by tag, so that a late tag does not emit a run twice."""


class Assembler:
    """Takes a topic's records one by one, and returns the selected runs. Use from one thread.

    A run is returned when it is whole, or as `incomplete` once its partition's log time has moved
    `idle_us` past its last event. Later repeats are dropped. A run that began before the first
    record is never returned, and counts in `stats.skipped`.

    `find` fetches all of a run's records, and may block. With it, a run is also returned when a
    late tag makes it selected, and again, whole, if it ends after it was closed as idle.
    """

    def __init__(
        self,
        topic: str,
        rules: Rules,
        selection: Selection | None = None,
        stats: ReadStats | None = None,
        *,
        find: FindRecords | None = None,
        idle_us: int = IDLE_US,
    ) -> None:
        self.stats = stats or ReadStats()
        self._topic = topic
        self._rules = rules
        self._selection = selection or Selection()
        self._find = find
        self._idle_us = idle_us
        self._buffer = EventBuffer(rules)
        self._partitions: dict[int, _Partition] = {}

    def add(self, record: Entry | BadRecord) -> list[AssembledRun]:
        """The runs that this record completes, or shows to be idle. Bad ones go to `stats`."""
        number = record.partition
        if (partition := self._partitions.get(number)) is None:
            partition = self._partitions[number] = _Partition(from_the_start=record.offset == 0)
        partition.position = max(partition.position, record.offset + 1)
        event = trace_event(self._topic, record, self.stats)
        if event is None or isinstance(record, BadRecord):
            return []
        ready = self._add_to_run(partition, record, event)
        while (oldest := self._buffer.overflow()) is not None:
            self._buffer.spill(oldest)
        return [*ready, *self._close_idle(number, record.log_time_us)]

    def expire(self, now_us: int) -> list[AssembledRun]:
        """Closes idle runs on a quiet topic. Call it only when nothing is left to poll."""
        return [ready for number in self._partitions for ready in self._close_idle(number, now_us)]

    def acknowledge(self, run_id: str) -> None:
        """Marks a run as dealt with, so that `safe_offsets` can move past its records."""
        for partition in self._partitions.values():
            partition.unacknowledged.pop(run_id, None)

    def safe_offsets(self) -> dict[int, int]:
        """The offsets to commit: for each partition, the start of its oldest unfinished work."""
        return {
            number: min(
                [
                    partition.position,
                    *partition.unacknowledged.values(),
                    *(open_run.first_offset for open_run in partition.open.values()),
                ]
            )
            for number, partition in self._partitions.items()
        }

    def forget(self, partitions: Iterable[int]) -> None:
        """Drops all that is known of revoked partitions, which will be read again."""
        for number in partitions:
            if partition := self._partitions.pop(number, None):
                for run_id in partition.open:
                    self._buffer.drop(run_id)

    def close(self) -> None:
        self._buffer.close()

    def _add_to_run(
        self, partition: _Partition, entry: Entry, event: TraceEvent
    ) -> list[AssembledRun]:
        run_id = event.run_id
        if (open_run := partition.open.get(run_id)) is None:
            if event.seq == UNSEQUENCED or run_id in partition.closed:
                return self._reopen(partition, entry, event)
            if event.seq and not partition.from_the_start:
                partition.closed.add(run_id)
                self.stats.skipped += 1
                return []
            open_run = partition.open[run_id] = _OpenRun(entry.offset, entry.offset, 0)
        open_run.last_offset, open_run.active_us = entry.offset, entry.log_time_us
        partition.open.move_to_end(run_id)
        self._buffer.add(event)
        run = self._buffer.whole(run_id)
        return self._close(entry.partition, run) if run else []

    def _reopen(self, partition: _Partition, entry: Entry, event: TraceEvent) -> list[AssembledRun]:
        wanted = self._selection.tags.items()
        tagged = (
            event.seq == UNSEQUENCED and isinstance(event, Tagged) and event.tags.items() & wanted
        )
        ended_late = isinstance(event, RunEnded) and event.run_id in partition.timed_out
        if self._find is None or not (tagged or ended_late):
            return []
        events = list(trace_events(self._topic, self._find(event.run_id), ReadStats.quiet()))
        if not events or (run := fold(events, self._rules)).ended is None:
            return []
        partition.closed.add(run.id)
        partition.timed_out.discard(run.id)
        if not ended_late and run.id in partition.emitted:
            return []
        return self._emit(AssembledRun(run, entry.partition, entry.offset, entry.offset))

    def _close_idle(self, number: int, now_us: int) -> Iterator[AssembledRun]:
        partition = self._partitions[number]
        while partition.open:
            run_id, open_run = next(iter(partition.open.items()))
            if now_us - open_run.active_us <= self._idle_us:
                return
            partition.timed_out.add(run_id)
            yield from self._close(number, self._buffer.take(run_id))

    def _close(self, number: int, run: Run) -> list[AssembledRun]:
        partition = self._partitions[number]
        open_run = partition.open.pop(run.id)
        partition.closed.add(run.id)
        return self._emit(AssembledRun(run, number, open_run.first_offset, open_run.last_offset))

    def _emit(self, ready: AssembledRun) -> list[AssembledRun]:
        if not self._selection.matches(ready.run):
            return []
        partition = self._partitions[ready.partition]
        partition.unacknowledged.setdefault(ready.run.id, ready.first_offset)
        if self._selection.tags:
            partition.emitted.add(ready.run.id)
        return [ready]
