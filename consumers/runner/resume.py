"""Resuming a replay: which runs it has judged, and whether its candidate is still the same."""

from collections.abc import Iterator

from replay_engine.errors import UsageError
from replay_engine.log.protocol import Entry, Log, Spans
from replay_engine.options import ReplayPlan
from replay_engine.results.reader import read_results
from replay_engine.runs.details import RunDetails
from replay_engine.schemas.results import ResultEvent, Verdict
from replay_engine.schemas.trace import RunStarted
from replay_engine.store.buffer import RecentIds

_TAIL_RECORDS = 20_000
_REMEMBERED_RUNS = 250_000


def earlier_results(
    log: Log, topic: str, plan: ReplayPlan, spans: Spans | None = None
) -> Iterator[ResultEvent]:
    """The replay's divergences and verdicts. Raises if they are another candidate's."""
    kinds = ("divergence", "verdict")
    for event in read_results(log, topic, plan.replay_id, spans=spans, kinds=kinds):
        if isinstance(event, Verdict):
            _check(plan, event.fingerprint, event.agent)
        yield event


def check_attempts(log: Log, topic: str, plan: ReplayPlan) -> None:
    """Raises if the replay's latest attempts, judged yet or not, are another candidate's."""
    for record in log.read(topic, _tail(log.spans(topic), {}), kinds=("run_started",)):
        event = record.event if isinstance(record, Entry) else None
        if isinstance(event, RunStarted) and event.replay_id == plan.replay_id:
            earlier = RunDetails.parse(event.details).plan or ReplayPlan(replay_id="")
            _check(plan, earlier.fingerprint, earlier.agent)


class ReplayedRuns:
    """The recent runs that a consumer need not replay again. Forgetting one costs only a repeat."""

    def __init__(self, log: Log, topic: str, plan: ReplayPlan) -> None:
        self._log = log
        self._topic = topic
        self._plan = plan
        self._runs = RecentIds(_REMEMBERED_RUNS)
        self._read_to: dict[int, int] = {}

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._runs

    def add(self, run_id: str) -> None:
        self._runs.add(run_id)

    def refresh(self, *, whole: bool = False) -> None:
        """Reads the latest verdicts, or with `whole` all of them."""
        held = self._log.spans(self._topic)
        spans = held if whole else _tail(held, self._read_to)
        for event in earlier_results(self._log, self._topic, self._plan, spans):
            if isinstance(event, Verdict) and event.verdict != "unjudged":
                self.add(event.run_id)
        self._read_to = {partition: span.stop for partition, span in held.items()}


def _tail(held: dict[int, range], read_to: dict[int, int]) -> dict[int, range]:
    """The last records of each partition, from no earlier than `read_to`."""
    return {
        partition: range(
            max(span.start, span.stop - _TAIL_RECORDS, read_to.get(partition, 0)), span.stop
        )
        for partition, span in held.items()
    }


def _check(plan: ReplayPlan, fingerprint: str | None, agent: str | None) -> None:
    if fingerprint != plan.fingerprint:
        what = (
            "other code or other options"
            if agent == plan.agent
            else f"another candidate, {agent or 'no agent'}"
        )
        raise UsageError(
            f"The replay {plan.replay_id!r} was begun with {what}, so its verdicts do not hold "
            "for this one. Give a new --replay-id, or resume with the same candidate and flags."
        )
