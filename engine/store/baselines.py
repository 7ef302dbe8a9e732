"""Finds the recorded run that a candidate's run replays."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from replay_engine.errors import InputError, RunNotFoundError, UnknownTopicError, UsageError
from replay_engine.log.protocol import BadRecord, Entry, Log, UnusableTopicError
from replay_engine.options import ReplayPlan
from replay_engine.rules import Rules
from replay_engine.runs.details import BaselineOffsets
from replay_engine.runs.run import Run, fold
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import Settings
from replay_engine.store.records import trace_event, trace_events
from replay_engine.store.stats import ReadStats
from replay_engine.store.suite import read_suite

_CACHE_BYTES = 32 << 20
_EVENT_BYTES = 2000
_NEAR_RECORDS = 2000


class MissingBaseline(NamedTuple):
    """A baseline that has expired, or lies where this process may not read."""

    why: str


class Baselines:
    """Looks in what it was told to remember, and then where the candidate's plan points."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._remembered: dict[str, tuple[Run, int]] = {}
        self._bytes = 0

    def remember(self, attempt_id: str, baseline: Run) -> None:
        """Spares one look-up, if the attempt comes to be judged soon."""
        weight = sum(map(_weight, baseline.events))
        self._remembered[attempt_id] = baseline, weight
        self._bytes += weight
        while self._bytes > _CACHE_BYTES and len(self._remembered) > 1:
            self._recall(next(iter(self._remembered)))

    def of(self, candidates: Sequence[tuple[Run, ReplayPlan]]) -> dict[str, Run | MissingBaseline]:
        """Baselines by attempt id. Raises `LogError` only for what is worth trying again."""
        found: dict[str, Run | MissingBaseline] = {}
        wanted: dict[str, list[tuple[Run, ReplayPlan]]] = defaultdict(list)
        for candidate, plan in candidates:
            if baseline := self._recall(candidate.id):
                found[candidate.id] = baseline
            else:
                wanted[plan.replay_id].append((candidate, plan))
        for group in wanted.values():
            runs, plan = [candidate for candidate, _ in group], group[0][1]
            missing = MissingBaseline(f"it is not in {plan.suite or f'the topic {plan.topic!r}'}")
            try:
                by_id = self._from_suite(runs, plan) if plan.suite else self._from_topic(runs, plan)
            except UnknownTopicError:
                by_id = {}
            except (UnusableTopicError, InputError, OSError) as error:
                # Raising would stop every member of the group in turn at these same attempts.
                by_id, missing = {}, MissingBaseline(str(error))
            found |= {run.id: by_id.get(run.baseline_id or "", missing) for run in runs}
        return found

    def _recall(self, attempt_id: str) -> Run | None:
        baseline, weight = self._remembered.pop(attempt_id, (None, 0))
        self._bytes -= weight
        return baseline

    def _from_suite(self, candidates: list[Run], plan: ReplayPlan) -> dict[str, Run]:
        ids, path = {candidate.baseline_id for candidate in candidates}, Path(plan.suite or "")
        # The log names this file, and a pipe or a device would block the reader for good.
        runs = read_suite(path, plan.options.rules) if path.is_file() else ()
        return {run.id: run for run in runs if run.id in ids}

    def _from_topic(self, candidates: list[Run], plan: ReplayPlan) -> dict[str, Run]:
        """Reads each stretch of the topic once, so a backlog costs no search for each run."""
        topic, rules = plan.topic or "traces", plan.options.rules
        ids = {candidate.baseline_id or "" for candidate in candidates}
        events: dict[str, list[TraceEvent]] = defaultdict(list)
        if sources := [source for run in candidates if (source := run.typed_details.source)]:
            for partition, span in _stretches(sources, self._log.spans(topic)):
                for event in _events(topic, self._log.read(topic, {partition: span})):
                    if event.run_id in ids:
                        events[event.run_id].append(event)
        runs = {run_id: fold(some, rules) for run_id, some in events.items()}
        for run_id in ids - {run.id for run in runs.values() if run.started}:
            if some := list(_events(topic, self._log.find(topic, run_id))):
                runs[run_id] = fold(some, rules)
        return runs


def _stretches(
    sources: list[BaselineOffsets], held: dict[int, range]
) -> Iterator[tuple[int, range]]:
    merged: list[BaselineOffsets] = []
    for source in sorted(sources):
        last = merged[-1] if merged else None
        if (
            last
            and last.partition == source.partition
            and source.first_offset - last.last_offset < _NEAR_RECORDS
        ):
            merged[-1] = last._replace(last_offset=max(last.last_offset, source.last_offset))
        else:
            merged.append(source)
    for partition, first, end in merged:
        kept = held.get(partition, range(0))
        if span := range(max(first, kept.start), min(end + 1, kept.stop)):
            yield partition, span


def _events(topic: str, records: Iterable[Entry | BadRecord]) -> Iterator[TraceEvent]:
    # The replay consumer has already reported what cannot be read.
    quiet = ReadStats(lambda _: None)
    return (event for record in records if (event := trace_event(topic, record, quiet)))


def _weight(event: TraceEvent) -> int:
    fields = event.__dict__
    return _EVENT_BYTES + len(fields.get("payload") or "") + len(fields.get("body") or b"")


@dataclass(frozen=True, slots=True)
class Sources:
    """A run that has expired, or whose suite is on another machine, is simply not found."""

    log: Log
    settings: Settings
    plan: ReplayPlan

    def baselines(self, run_ids: Collection[str]) -> dict[str, Run]:
        if self.plan.suite is not None:
            return self._in_suite(Path(self.plan.suite), run_ids)
        topic = self.plan.topic or self.settings.topic
        found = (self._in_topic(topic, run_id) for run_id in run_ids)
        return {run.id: run for run in found if run}

    def baseline(self, run_id: str) -> Run | None:
        return self.baselines([run_id]).get(run_id)

    def candidate(self, attempt_id: str) -> Run | None:
        return self._in_topic(self.plan.replay_topic or self.settings.replay_topic, attempt_id)

    def either(self, run_id: str) -> Run:
        if run := self.baseline(run_id) or self.candidate(run_id):
            return run
        raise RunNotFoundError(f"The run {run_id!r} is not where its replay left it.")

    @property
    def _rules(self) -> Rules:
        """Tools have the effects that they had in the replay."""
        rules = self.plan.options.rules
        return self.settings.rules if rules == Rules() else rules

    def _in_topic(self, topic: str, run_id: str) -> Run | None:
        try:
            events = trace_events(topic, self.log.find(topic, run_id), ReadStats())
        except UnknownTopicError:
            return None
        return fold(events, self._rules) if events else None

    def _in_suite(self, path: Path, run_ids: Collection[str]) -> dict[str, Run]:
        from replay_engine.store.suite import read_suite

        found: dict[str, Run] = {}
        try:
            # The log names this path, and opening a pipe or a device could block for good.
            for run in read_suite(path, self._rules) if path.is_file() else ():
                if run.id in run_ids:
                    found[run.id] = run
                if len(found) == len(run_ids):
                    break
        except (UsageError, OSError):
            pass
        return found
