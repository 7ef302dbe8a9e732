"""Reads the results topic as the events that stand: no repeats, and no attempt that gave way."""

from collections.abc import Collection, Iterable, Iterator

from replay_engine.errors import UsageError
from replay_engine.log.protocol import BadRecord, Entry
from replay_engine.results.tally import CurrentVerdict, Tally
from replay_engine.schemas.results import Divergence, Summary, Verdict
from replay_engine.store.stats import ReadStats


class ResultReader:
    """Of one replay, or with `None` of all."""

    def __init__(self, topic: str, replay_id: str | None, stats: ReadStats) -> None:
        self.replay_ids: dict[str, None] = {}
        """Every replay seen, wanted or not."""
        self._topic = topic
        self._replay_id = replay_id
        self._stats = stats
        self._tallies: dict[str, Tally] = {}
        self._summaries: dict[str, Summary] = {}

    def read(self, records: Iterable[Entry | BadRecord]) -> Iterator[CurrentVerdict | Summary]:
        """What is new in `records`. What a later record could replace comes at their end."""
        unjudged: dict[tuple[str, str], CurrentVerdict] = {}
        touched: dict[str, Tally] = {}
        for event in self._events(records):
            if (tally := self._tallies.get(event.replay_id)) is None:
                tally = self._tallies[event.replay_id] = Tally(event.replay_id)
            touched[event.replay_id] = tally
            if current := tally.add(event):
                key = event.replay_id, current.verdict.run_id
                unjudged[key] = current
                if current.verdict.verdict != "unjudged":
                    yield unjudged.pop(key)
        yield from unjudged.values()
        for replay_id, tally in touched.items():
            if tally.ended and tally.ended != self._summaries.get(replay_id):
                self._summaries[replay_id] = tally.ended
                yield tally.ended

    def _events(
        self, records: Iterable[Entry | BadRecord]
    ) -> Iterator[Divergence | Verdict | Summary]:
        for record in records:
            if isinstance(record, BadRecord):
                self._stats.bad(record)
            elif not isinstance(event := record.event, Divergence | Verdict | Summary):
                reason = "it is a trace event, not a result. Check --results-topic."
                position = self._topic, record.partition, record.offset
                self._stats.bad(BadRecord(*position, None, None, reason))
            else:
                self.replay_ids[event.replay_id] = None
                if self._replay_id in (None, event.replay_id):
                    yield event


_SHOWN = 5


def resolve_replay(ids: Collection[str], fragment: str) -> str:
    """The one of `ids`, oldest first, that is, starts with or ends with `fragment`."""
    if fragment in ids:
        return fragment
    matches = [one for one in ids if one.startswith(fragment) or one.endswith(fragment)]
    if fragment and len(matches) == 1:
        return matches[0]
    problem = "fits several replays" if fragment and matches else "is no replay that has results"
    shown = "".join(f"\n  {one}" for one in reversed((matches or list(ids))[-_SHOWN:]))
    raise UsageError(f"{fragment!r} {problem}." + (f" The latest are:{shown}" if shown else ""))
