"""The replay consumer: recorded runs go to workers, and the candidate's runs to the log."""

import time
from dataclasses import dataclass

from replay_engine.consumers.workers.pool import AttemptEvents, WorkerPool
from replay_engine.log.protocol import Log
from replay_engine.options import ReplayPlan
from replay_engine.runs.details import BaselineOffsets, RunDetails
from replay_engine.runs.run import Run
from replay_engine.schemas.trace import RunStarted, TraceEvent

_LINGER_S = 0.05


@dataclass(frozen=True, slots=True)
class PublishedAttempt:
    """An attempt that the log has acknowledged."""

    attempt_id: str
    baseline: Run


class ReplayConsumer:
    """Use from the main thread. After a `LogError`, `step` tries the same events again."""

    def __init__(self, log: Log, topic: str, pool: WorkerPool, plan: ReplayPlan) -> None:
        self.plan = plan
        self.attempts = 0
        self._log = log
        self._topic = topic
        self._pool = pool
        self._offsets: dict[str, BaselineOffsets] = {}
        self._unpublished: list[AttemptEvents] = []
        self._next_publish = 0.0

    @property
    def pending(self) -> int:
        """Runs submitted whose attempt is not in the log yet."""
        return self._pool.pending + len(self._unpublished)

    @property
    def full(self) -> bool:
        return self._pool.full

    def submit(self, baseline: Run, source: BaselineOffsets | None = None) -> None:
        if source is not None:
            self._offsets[baseline.id] = source
        self._pool.submit(baseline, self.plan)

    def withdraw(self) -> None:
        """Drops the submitted runs that no worker has yet."""
        for baseline in self._pool.withdraw():
            self._offsets.pop(baseline.id, None)

    def step(self, timeout: float) -> list[PublishedAttempt]:
        """Waits up to `timeout` seconds for the workers, and publishes what they have finished."""
        self._unpublished += self._pool.collect(min(timeout, _LINGER_S))
        if not self._unpublished or (self._pool.pending and time.monotonic() < self._next_publish):
            return []
        attempts = self._unpublished
        self._log.append(
            self._topic, [e for attempt in attempts for e in self._events_with_offsets(attempt)]
        )
        self._unpublished, self._next_publish = [], time.monotonic() + _LINGER_S
        self.attempts += len(attempts)
        for attempt in attempts:
            self._offsets.pop(attempt.baseline.id, None)
        return [
            PublishedAttempt(attempt.events[0].run_id, attempt.baseline) for attempt in attempts
        ]

    def _events_with_offsets(self, attempt: AttemptEvents) -> list[TraceEvent]:
        """Adds where the recording lies in its topic, which spares the diff consumer a search."""
        first, *rest = attempt.events
        source = self._offsets.get(attempt.baseline.id)
        if source is None or not isinstance(first, RunStarted):
            return attempt.events
        details = RunDetails.parse(first.details).model_copy(update={"source": source})
        return [first.model_copy(update={"details": details.dumps()}), *rest]
