"""The replay consumer: recorded runs go to workers, and the candidate's runs to the log."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from replay_engine.consumers.workers.pool import WorkerPool
from replay_engine.log.protocol import Log
from replay_engine.options import ReplayPlan
from replay_engine.replaying.trial import FinishedJob, Trial, advance, trial
from replay_engine.runs.details import BaselineOffsets, with_details
from replay_engine.runs.run import Run
from replay_engine.schemas.trace import RunStarted, TraceEvent

_LINGER_S = 0.05


@dataclass(frozen=True, slots=True)
class PublishedAttempt:
    """An attempt that the log has acknowledged, and that is to get a verdict."""

    attempt_id: str
    baseline: Run


@dataclass(slots=True, eq=False)
class _OpenTrial:
    steps: Trial
    source: BaselineOffsets | None
    results: dict[str, FinishedJob | None] = field(default_factory=dict)
    """Of the jobs that it waits for, by attempt id and in their order."""


class ReplayConsumer:
    """Use from the main thread. After a `LogError`, `step` tries the same events again."""

    def __init__(self, log: Log, topic: str, pool: WorkerPool, plan: ReplayPlan) -> None:
        self.plan = plan
        self.attempts = 0
        self._log = log
        self._topic = topic
        self._pool = pool
        self._trials: dict[str, _OpenTrial] = {}
        """By the attempt id of each job that is in the pool."""
        self._unpublished: list[tuple[FinishedJob, BaselineOffsets | None]] = []
        self._next_publish = 0.0
        self._withdrawn = False

    @property
    def pending(self) -> int:
        """Attempts that have been asked for and are not in the log yet."""
        return self._pool.pending + len(self._unpublished)

    @property
    def full(self) -> bool:
        return self._pool.full

    def submit(self, turns: Sequence[Run], source: BaselineOffsets | None = None) -> None:
        """Takes one run and where it lies, or the turns of a conversation."""
        self._advance(_OpenTrial(trial(turns, self.plan), source), None)

    def withdraw(self) -> None:
        """Drops the jobs that no worker has yet, and from now on each trial that needs more."""
        self._withdrawn = True
        for job in self._pool.withdraw():
            del self._trials[job.attempt_id]

    def step(self, timeout: float) -> list[PublishedAttempt]:
        """Waits up to `timeout` seconds for the workers, and publishes what they have finished."""
        for finished in self._pool.collect(min(timeout, _LINGER_S)):
            waiting = self._trials.pop(finished.job.attempt_id)
            waiting.results[finished.job.attempt_id] = finished
            if all(results := waiting.results.values()):
                self._advance(waiting, list(filter(None, results)))
        if not self._unpublished or (self._pool.pending and time.monotonic() < self._next_publish):
            return []
        attempts = self._unpublished
        self._log.append(self._topic, [e for one in attempts for e in _events_with_offsets(*one)])
        self._unpublished, self._next_publish = [], time.monotonic() + _LINGER_S
        self.attempts += len(attempts)
        return [
            PublishedAttempt(attempt.events[0].run_id, attempt.job.baseline)
            for attempt, _ in attempts
            if attempt.job.role == "candidate"
        ]

    def _advance(self, waiting: _OpenTrial, finished: list[FinishedJob] | None) -> None:
        jobs, attempts = advance(waiting.steps, finished)
        self._unpublished += [(attempt, waiting.source) for attempt in attempts]
        waiting.results = dict.fromkeys(job.attempt_id for job in jobs)
        for job in () if self._withdrawn else jobs:
            self._trials[job.attempt_id] = waiting
            self._pool.submit(job)


def _events_with_offsets(attempt: FinishedJob, source: BaselineOffsets | None) -> list[TraceEvent]:
    """Adds where the recording lies in its topic, which spares the diff consumer a search."""
    first, *rest = attempt.events
    if source is None or not isinstance(first, RunStarted):
        return attempt.events
    return [with_details(first, source=source), *rest]
