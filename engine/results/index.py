"""Indexes a replay for the dashboard and the reports: its tally, and where its verdicts lie."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

from replay_engine.diffing.extras import check_summaries_of
from replay_engine.diffing.headlines import headline, main_divergence
from replay_engine.diffing.verdicts import plan_of
from replay_engine.errors import LogError
from replay_engine.log.protocol import Entry, Log
from replay_engine.options import ReplayPlan
from replay_engine.results.answers import ReplayAnswer, answer
from replay_engine.results.reader import read_results
from replay_engine.results.tally import CurrentVerdict, Tally, VerdictRow
from replay_engine.schemas.checks import CheckSummary
from replay_engine.schemas.results import Divergence, Summary, Verdict, VerdictName
from replay_engine.store.records import ReadStats, result_event

VERDICTS: tuple[VerdictName, ...] = ("diverged", "unjudged", "equivalent", "identical")
"""In the order in which they need a reviewer's attention."""

_MINUTE_US = 60_000_000


class VerdictOffsets(NamedTuple):
    """Where the events of a current verdict are. They are too large to keep for every run."""

    partition: int
    first_offset: int
    last_offset: int
    headline: str
    """One line on what first differed, or on why the run is unjudged."""


@dataclass(frozen=True, slots=True)
class RatePoint:
    """How many of the runs that one replay judged around one time diverged."""

    replay_id: str
    time_us: int
    diverged: int
    judged: int

    @property
    def rate(self) -> float:
        return self.diverged / self.judged


class ReplayIndex:
    """A fold over one replay's entries in the results topic. Not thread-safe."""

    def __init__(self, replay_id: str) -> None:
        self.id = replay_id
        self.tally = Tally(replay_id)
        self.offsets: dict[str, VerdictOffsets] = {}
        self.by_agent: Counter[tuple[str, VerdictName]] = Counter()
        self.latest_us = 0
        self.revision = 0
        """Increases with each change, so that a view can tell when it is out of date."""
        self._minutes: dict[int, RatePoint] = {}
        self._first_offsets: dict[str, int] = {}

    def add(self, entry: Entry) -> list[Divergence | Verdict | Summary]:
        """Returns the events that this entry makes current: a summary, or a verdict's events."""
        event = entry.event
        if event.kind == "divergence":
            self._first_offsets.setdefault(event.attempt_id, entry.offset)
            self.tally.add(event)
            return []
        if event.kind == "summary":
            self.tally.add(event)
            self._touch(event)
            return [event]
        if event.kind != "verdict":
            return []
        first_offset = self._first_offsets.pop(event.attempt_id, entry.offset)
        replaced = self.tally.rows.get(event.run_id)
        if (current := self.tally.add(event)) is None:
            return []
        if replaced:
            self.by_agent[replaced.name, replaced.verdict] -= 1
        self.by_agent[event.name, event.verdict] += 1
        if event.verdict != "unjudged":
            self._add_to_rates(event)
        self.offsets[event.run_id] = VerdictOffsets(
            entry.partition, first_offset, entry.offset, sys.intern(_headline(current))
        )
        self._touch(event)
        return current.events()

    @property
    def ended(self) -> bool:
        return self.tally.ended is not None

    @property
    def planned(self) -> int | None:
        return self.tally.latest.planned if self.tally.latest else None

    @property
    def plan(self) -> ReplayPlan:
        """The plan that the latest verdict carries."""
        return plan_of(self.tally.latest) if self.tally.latest else ReplayPlan(replay_id=self.id)

    def summary(self) -> Summary:
        """The published summary, which outlives expired verdicts, or else the totals so far."""
        return self.tally.ended or self.tally.summary()

    def answer(self, summary: Summary) -> ReplayAnswer:
        """The answer so far. It can be `changed` at any time, but `safe` only after the end."""
        given = answer(summary)
        if self.ended:
            return given
        word = "cannot tell" if given.word == "safe" else given.word
        return ReplayAnswer(word, (*given.reasons, "The replay has not ended."))

    def check_summaries(self, summary: Summary) -> list[CheckSummary]:
        """The checks' answers so far. Only `worse` holds before the end of a bounded replay."""
        checks = check_summaries_of(summary)
        if self.ended or self.planned is None:
            return checks
        unfinished = {"answer": "unknown", "reason": "The replay has not ended."}
        return [c if c.answer == "worse" else c.model_copy(update=unfinished) for c in checks]

    def count(self, verdict: str | None = None) -> int:
        return sum(runs for name, runs in self.tally.counts.items() if verdict in (None, name))

    def rows(self, verdict: str | None = None) -> Iterator[VerdictRow]:
        """The runs with this verdict, or all, those that need attention first."""
        for wanted in VERDICTS:
            if verdict in (None, wanted) and self.tally.counts[wanted]:
                yield from (row for row in self.tally.rows.values() if row.verdict == wanted)

    def rates(self) -> list[RatePoint]:
        """A point for each minute in which runs were judged."""
        return [point for _, point in sorted(self._minutes.items())]

    def _add_to_rates(self, verdict: Verdict) -> None:
        minute = verdict.timestamp_us // _MINUTE_US
        point = self._minutes.get(minute) or RatePoint(self.id, verdict.timestamp_us, 0, 0)
        diverged = point.diverged + (verdict.verdict == "diverged")
        self._minutes[minute] = RatePoint(self.id, point.time_us, diverged, point.judged + 1)

    def _touch(self, event: Verdict | Summary) -> None:
        self.latest_us = max(self.latest_us, event.timestamp_us)
        self.revision += 1


def read_index(log: Log, topic: str, replay_id: str, stats: ReadStats) -> ReplayIndex:
    """Indexes all that the topic holds of one replay."""
    index = ReplayIndex(replay_id)
    for record in log.read(topic):
        event = result_event(topic, record, stats)
        if event and event.replay_id == replay_id:
            index.add(cast(Entry, record))
    return index


def _headline(current: CurrentVerdict) -> str:
    first = main_divergence(current.divergences)
    if current.verdict.verdict == "unjudged" or first is None:
        return (current.verdict.reason or "")[:300]
    return headline(first)


def read_current_verdict(
    log: Log, topic: str, row: VerdictRow, offsets: VerdictOffsets
) -> CurrentVerdict:
    """Reads the events of a run's current verdict. Raises `LogError` if they have expired."""
    tally = Tally()
    spans = {offsets.partition: range(offsets.first_offset, offsets.last_offset + 1)}
    for event in read_results(log, topic, spans=spans):
        wanted = event.kind != "summary" and event.attempt_id == row.attempt_id
        if wanted and (current := tally.add(event)):
            return current
    raise LogError(f"The verdict on run {row.run_id} is no longer in the topic {topic!r}.")
