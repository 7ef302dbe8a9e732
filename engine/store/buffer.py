"""Bounded memory for readers: the events of unfinished runs, and the ids of finished ones."""

import os
import struct
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import IO, cast

from replay_engine.rules import Rules
from replay_engine.runs.run import Run, fold
from replay_engine.schemas import codec
from replay_engine.schemas.trace import RunEnded, RunStarted, TraceEvent

MEMORY_BYTES = 12 << 20
_EVENT_BYTES = 2000
_HEADER = struct.Struct("<qI")


class EventBuffer:
    """Holds events by run until the run is taken out, in memory or in a temporary file.

    The caller spills runs to the file while `overflow` names one. So runs that never end, or
    thousands at once, do not fill the memory, and none has to be dropped.
    """

    def __init__(self, rules: Rules, memory: int = MEMORY_BYTES) -> None:
        self._rules = rules
        self._free_bytes = memory
        self._in_memory: OrderedDict[str, list[TraceEvent]] = OrderedDict()
        self._ended: set[str] = set()
        self._spilled: dict[str, int] = {}
        """Where each run's latest event lies in the file. Each event points to the one before."""
        self._file: IO[bytes] | None = None

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._in_memory or run_id in self._spilled

    def __iter__(self) -> Iterator[str]:
        """A copy of the run ids, those in the file first, so runs can be taken while iterating."""
        return iter([*self._spilled, *(key for key in self._in_memory if key not in self._spilled)])

    def on_disk(self, run_id: str) -> bool:
        return run_id in self._spilled

    def add(self, event: TraceEvent) -> None:
        self._in_memory.setdefault(event.run_id, []).append(event)
        self._free_bytes -= memory_size(event)
        if event.kind == "run_ended":
            self._ended.add(event.run_id)

    def overflow(self) -> str | None:
        """While memory is over its limit, the run that has been there longest."""
        return next(iter(self._in_memory)) if self._free_bytes < 0 else None

    def whole(self, run_id: str, late: Sequence[TraceEvent] = ()) -> Run | None:
        """Takes the run out if it has ended and no event is missing. `late` events are added."""
        if run_id not in self._ended:
            return None
        run = self._fold(run_id, late)
        if run.fault and run.ended and not _has_all_events(run.events, run.ended):
            return None
        self.drop(run_id)
        return run

    def take(self, run_id: str, late: Sequence[TraceEvent] = ()) -> Run:
        """Takes the run out, whole or not."""
        run = self._fold(run_id, late)
        self.drop(run_id)
        return run

    def spill(self, run_id: str) -> None:
        """Moves the run's events from memory to the file."""
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="replay-engine-")  # noqa: SIM115
        position = self._file.seek(0, os.SEEK_END)
        for event in self._release(run_id):
            data = codec.encode(event)
            previous = self._spilled.get(run_id, -1)
            written = self._file.write(_HEADER.pack(previous, len(data)) + data)
            self._spilled[run_id] = position
            position += written

    def drop(self, run_id: str) -> None:
        self._release(run_id)
        self._ended.discard(run_id)
        if self._spilled.pop(run_id, None) is not None and not self._spilled:
            self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _release(self, run_id: str) -> list[TraceEvent]:
        events = self._in_memory.pop(run_id, [])
        self._free_bytes += sum(map(memory_size, events))
        return events

    def _fold(self, run_id: str, late: Sequence[TraceEvent]) -> Run:
        earlier: list[TraceEvent] = []
        position = self._spilled.get(run_id, -1)
        while position >= 0 and self._file is not None:
            self._file.seek(position)
            position, size = _HEADER.unpack(self._file.read(_HEADER.size))
            earlier.append(cast(TraceEvent, codec.decode(self._file.read(size))))
        return fold([*reversed(earlier), *self._in_memory.get(run_id, ()), *late], self._rules)


def memory_size(event: TraceEvent) -> int:
    """A cheap estimate of the bytes that an event takes in memory."""
    fields = event.__dict__
    return _EVENT_BYTES + len(fields.get("payload") or "") + len(fields.get("body") or b"")


def _has_all_events(events: Sequence[TraceEvent], ended: RunEnded) -> bool:
    """Whether `events`, which are in order and without repeats, number from 0 to the end."""
    reaches = len(events) > ended.seq and events[ended.seq].seq == ended.seq
    return reaches and isinstance(events[0], RunStarted)


class RecentIds:
    """A set of bounded size: it has at least the latest `size` ids, and at most twice as many."""

    def __init__(self, size: int) -> None:
        self._size = size
        # A 64-bit hash takes a third of the room of its id.
        self._new: set[int] = set()
        self._old: set[int] = set()

    def __contains__(self, run_id: str) -> bool:
        key = hash(run_id)
        return key in self._new or key in self._old

    def add(self, run_id: str) -> None:
        if len(self._new) >= self._size:
            self._new, self._old = set(), self._new
        self._new.add(hash(run_id))

    def discard(self, run_id: str) -> None:
        self._new.discard(hash(run_id))
        self._old.discard(hash(run_id))
