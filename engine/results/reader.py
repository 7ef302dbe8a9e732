"""Reads the results topic, and finds a replay in it by a part of its id."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from replay_engine.errors import LogError, UnknownTopicError, UsageError
from replay_engine.log.protocol import BadRecord, Entry, Log, Spans
from replay_engine.results.tally import CurrentVerdict, Tally
from replay_engine.runs.selection import matching_ids
from replay_engine.schemas.results import ResultEvent, Summary, Verdict
from replay_engine.store.records import ReadStats, result_event

_LISTED_REPLAYS = 5


def read_results(
    log: Log,
    topic: str,
    replay_id: str | None = None,
    *,
    spans: Spans | None = None,
    kinds: Collection[str] | None = None,
    stats: ReadStats | None = None,
) -> Iterator[ResultEvent]:
    """Streams the events of one replay, or of all, with repeats and replaced attempts.

    `spans` and `kinds` are those of `Log.read`. Without `stats`, bad records go unreported.
    """
    stats = stats or ReadStats.quiet()
    for record in log.read(topic, spans, kinds):
        if (event := result_event(topic, record, stats)) and replay_id in (None, event.replay_id):
            yield event


def read_verdicts(
    log: Log, topic: str, replay_id: str | None = None, stats: ReadStats | None = None
) -> Iterator[Verdict]:
    """`read_results` for verdicts only. A topic that does not exist yet has none."""
    with suppress(UnknownTopicError):
        events = read_results(log, topic, replay_id, kinds=("verdict",), stats=stats)
        yield from (event for event in events if event.kind == "verdict")


def find_replay(log: Log, topic: str, fragment: str | None) -> str:
    """The id of the replay that `fragment` names, or with `None` of the latest replay."""
    latest: dict[str, int] = {}
    for event in read_results(log, topic, kinds=("verdict", "summary")):
        latest[event.replay_id] = max(event.timestamp_us, latest.get(event.replay_id, 0))
    if not latest:
        raise LogError(f"The topic {topic!r} holds no replay. `replay-engine run` makes one.")
    oldest_first = sorted(latest, key=latest.__getitem__)
    return oldest_first[-1] if fragment is None else resolve_replay(oldest_first, fragment)


def resolve_replay(ids: Collection[str], fragment: str) -> str:
    """The one of `ids`, given oldest first, that `fragment` names. Raises `UsageError`."""
    matches = matching_ids(ids, fragment)
    if len(matches) == 1:
        return matches[0]
    problem = "fits several replays" if matches else "is no replay that has results"
    shown = "".join(f"\n  {one}" for one in reversed((matches or list(ids))[-_LISTED_REPLAYS:]))
    raise UsageError(f"{fragment!r} {problem}." + (f" The latest are:{shown}" if shown else ""))


class ResultReader:
    """Reduces batches of records to current verdicts and summaries, of one replay or of all."""

    def __init__(self, topic: str, replay_id: str | None, stats: ReadStats) -> None:
        self.replay_ids: dict[str, None] = {}
        """Every replay seen so far, including those that were filtered out."""
        self._topic = topic
        self._replay_id = replay_id
        self._stats = stats
        self._tallies: dict[str, Tally] = {}
        self._summaries: dict[str, Summary] = {}

    def read(self, records: Iterable[Entry | BadRecord]) -> Iterator[CurrentVerdict | Summary]:
        """Yields what is new. Unjudged verdicts and summaries may be replaced, so come last."""
        unjudged: dict[tuple[str, str], CurrentVerdict] = {}
        touched: dict[str, Tally] = {}
        for record in records:
            if (event := result_event(self._topic, record, self._stats)) is None:
                continue
            self.replay_ids[event.replay_id] = None
            if self._replay_id not in (None, event.replay_id):
                continue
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
