"""Shares runs among workers, and sees to it that a hang or a crash costs only its own run."""

import logging
import signal
import time
from collections import deque
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Self

from replay_engine.clock import new_id
from replay_engine.consumers.workers.messages import (
    Interrupted,
    Job,
    Leave,
    Overdue,
    Ready,
    Report,
    Unusable,
    WorkerConfig,
)
from replay_engine.consumers.workers.process import News, PendingJob, Worker
from replay_engine.errors import UsageError
from replay_engine.options import ReplayPlan
from replay_engine.replaying.attempt import abort_events
from replay_engine.replaying.live.budget import Budget
from replay_engine.runs.run import Run, Stop
from replay_engine.schemas.trace import RunEnded, TraceEvent

_log = logging.getLogger(__name__)

_START_S = 300.0
_GRACE_S = 2.0
_LEAVE_S = 10.0
_AHEAD_S = 0.2
_MAX_AHEAD = 16
_MAX_BOUNCES = 3


@dataclass(frozen=True, slots=True)
class Attempted:
    """A baseline, and the whole run that the candidate made of it."""

    baseline: Run
    events: list[TraceEvent]


class Pool:
    """Use from the main thread. `limit` caps the attempts in flight in all workers together."""

    def __init__(self, brief: WorkerConfig, processes: int, limit: int, budget: Budget) -> None:
        self._brief = brief
        self._processes = processes
        self._limit = limit
        self._budget = budget
        self._news: SimpleQueue[News] = SimpleQueue()
        self._queue: deque[PendingJob] = deque()
        self._done: list[Attempted] = []
        self._ready: Ready | None = None
        self._ahead = 0
        """Jobs that wait in each worker, so that quick ones do not wait for the parent."""
        self._workers = [Worker(brief, budget, self._news) for _ in range(processes)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Idle workers leave their set-up in good order. Attempts in flight are dropped."""
        idle = [w for w in self._workers if w.ready and not w.flights and not w.retiring]
        for worker in idle:
            worker.send(Leave())
        deadline = time.monotonic() + _LEAVE_S
        try:
            for worker in idle:
                worker.wait(deadline - time.monotonic())
        finally:
            for worker in self._workers:
                worker.kill()

    @property
    def pending(self) -> int:
        """Runs submitted and not yet collected."""
        return len(self._queue) + len(self._done) + self._flying()

    @property
    def full(self) -> bool:
        return len(self._queue) >= self._limit + self._processes * self._ahead

    def ready(self) -> Ready:
        """Waits for a worker to load the candidate. Raises `UsageError` if it cannot."""
        while self._ready is None:
            self._step(0.2)
        return self._ready

    def submit(self, baseline: Run, plan: ReplayPlan) -> None:
        self._queue.append(PendingJob(Job(new_id(), baseline, plan)))
        self._dispatch()

    def withdraw(self) -> list[Run]:
        """Takes back the runs that no worker has been given."""
        taken = [flight.job.baseline for flight in self._queue]
        self._queue.clear()
        return taken

    def collect(self, timeout: float) -> list[Attempted]:
        """The attempts that are over. Waits up to `timeout` seconds for news from a worker."""
        self._step(timeout)
        done, self._done = self._done, []
        return done

    def _step(self, timeout: float) -> None:
        try:
            while True:
                self._hear(*self._news.get(timeout=timeout))
                timeout = 0
        except Empty:
            pass
        for worker in self._workers:
            self._inspect(worker)
        while self._queue and sum(not w.retiring for w in self._workers) < self._processes:
            self._workers.append(Worker(self._brief, self._budget, self._news))
        self._dispatch()

    def _flying(self) -> int:
        return sum(len(worker.flights) for worker in tuple(self._workers))

    def _dispatch(self) -> None:
        while self._queue and self._flying() < self._limit + self._processes * self._ahead:
            room = 1 if self._queue[0].alone else self._brief.slots + self._ahead
            free = [
                worker
                for worker in self._workers
                if worker.ready and not worker.retiring and len(worker.flights) < room
                if not any(flight.alone for flight in worker.flights.values())
            ]
            if not free:
                return
            min(free, key=lambda worker: len(worker.flights)).give(self._queue.popleft())

    def _hear(self, worker: Worker, message: Report | None) -> None:
        if message is None:
            self._bury(worker)
        elif isinstance(message, Interrupted):
            raise KeyboardInterrupt
        elif isinstance(message, Unusable):
            raise UsageError(message.reason)
        elif isinstance(message, Ready):
            self._ready = self._ready or message
            if message.code != self._ready.code:
                raise UsageError(
                    "The candidate's code changed during the replay, and a new worker has loaded "
                    "the new code. Start the replay again."
                )
            worker.ready = True
        elif (flight := worker.flights.pop(message.attempt_id, None)) is None:
            return
        elif isinstance(message, Overdue):
            worker.retiring = worker.hung = True
            self._abort(flight, self._timed_out(message.where))
        elif message.failure or not _ended(flight.events):
            self._abort(flight, Stop("crashed", message.failure or "the attempt did not end"))
        else:
            self._done.append(Attempted(flight.job.baseline, flight.events))
            if self._brief.slots == 1 and not self._brief.interactive:
                self._ahead = min(int(_AHEAD_S / max(message.seconds, 1e-6)), _MAX_AHEAD)

    def _inspect(self, worker: Worker) -> None:
        """Kills a worker that is of no more use. Its pipe then ends, which `_bury` hears."""
        now, timeout = time.monotonic(), self._brief.timeout
        begun = [flight.began for flight in worker.flights.values() if flight.began is not None]
        if timeout is None:
            pass
        elif not worker.ready and now - worker.active > (allowed := max(timeout, _START_S)):
            raise UsageError(
                f"{self._loaded()} did not finish importing and setting up in {allowed:g} s. "
                "Does it start a server or wait for input at import?"
            )
        elif worker.flights and now - min(begun, default=worker.active) > timeout + _GRACE_S:
            worker.stuck = True
        # A process that the candidate forked can hold the pipe open after the worker has exited.
        if worker.stuck or (worker.retiring and not begun) or worker.exited:
            worker.retiring = True
            worker.kill()

    def _bury(self, worker: Worker) -> None:
        worker.wait(1)
        status = worker.kill()
        self._workers.remove(worker)
        death = f"was killed by {_signal(-status)}" if status < 0 else f"exited with code {status}"
        killed = status == -signal.SIGKILL and not worker.stuck
        if not worker.ready and not (killed and self._ready):
            raise UsageError(f"The worker {death} while it was loading {self._loaded()}.")
        stop = self._timed_out(None) if worker.stuck else Stop("crashed", f"the worker {death}")
        begun = sum(flight.began is not None for flight in worker.flights.values())
        for flight in reversed(worker.flights.values()):
            if _ended(flight.events):
                self._done.append(Attempted(flight.job.baseline, flight.events))
            elif flight.began is None:
                # A worker that dies before it begins anything must not be replaced forever.
                bounces = flight.bounces + (not worker.begun)
                if bounces < _MAX_BOUNCES:
                    self._queue.appendleft(replace(flight, bounces=bounces))
                else:
                    self._abort(flight, stop)
            elif flight.alone or (begun == 1 and not killed and not worker.hung):
                self._abort(flight, stop)
            else:
                # Another attempt, or someone outside, may be the cause.
                job = replace(flight.job, attempt_id=new_id())
                self._queue.appendleft(PendingJob(job, alone=True))

    def _abort(self, flight: PendingJob, stop: Stop) -> None:
        job, kept = flight.job, [e for e in flight.events if not isinstance(e, RunEnded)]
        _log.info("attempt stopped", extra={"run_id": job.baseline.id, "reason": stop.message})
        *start, end = abort_events(job.baseline, job.plan, job.attempt_id, stop)
        events: list[TraceEvent] = [*(kept or start)]
        events.append(end.model_copy(update={"seq": max(event.seq for event in events) + 1}))
        self._done.append(Attempted(job.baseline, events))

    def _timed_out(self, where: str | None) -> Stop:
        at = f", at {where}" if where else ""
        return Stop(
            "timeout",
            f"the candidate was still running after {self._brief.timeout:g} s{at}. "
            "Raise --timeout if it needs longer.",
        )

    def _loaded(self) -> str:
        return self._brief.agent or self._brief.setup or "replay-engine"


def _ended(events: list[TraceEvent]) -> bool:
    return any(isinstance(event, RunEnded) for event in reversed(events))


def _signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
