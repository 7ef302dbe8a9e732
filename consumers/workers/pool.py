"""The parent's handle on one worker process."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from typing import Self, TypeAlias

from replay_engine.clock import new_id
from replay_engine.consumers.workers.messages import (
    AttemptOverdue,
    AttemptStarted,
    CallPermit,
    CallRequest,
    Channel,
    DebuggerQuit,
    Job,
    LoadFailed,
    Shutdown,
    ToWorker,
    WorkerConfig,
    WorkerReady,
    WorkerStatus,
)
from replay_engine.errors import UsageError
from replay_engine.options import ReplayPlan
from replay_engine.replaying.attempt import abort_events
from replay_engine.replaying.live.budget import Budget
from replay_engine.runs.run import Run, Stop
from replay_engine.schemas.trace import RunEnded, TraceEvent
from replay_engine.settings import PREFIX

_STDERR = 2

_Inbox: TypeAlias = tuple["WorkerProcess", WorkerStatus | None]
"""`None` says that the worker is gone."""


@dataclass(slots=True)
class PendingJob:
    """A job on its way through the pool."""

    job: Job
    alone: bool = False
    """It was in a worker that died, and will now show by itself whether it is the cause."""
    bounces: int = 0
    began: float | None = None
    events: list[TraceEvent] = field(default_factory=list)


class WorkerProcess:
    """Starts the process, and moves messages in threads, so that no call here waits for it.

    Create it in the main thread: Linux ties the worker's life to the thread that started it.
    """

    def __init__(self, config: WorkerConfig, budget: Budget, news: SimpleQueue[_Inbox]) -> None:
        self.jobs: dict[str, PendingJob] = {}
        self.active = time.monotonic()
        """When it was started, or last had reason to begin a job."""
        self.ready = False
        self.begun = 0
        self.retiring = False
        """It is given no more jobs, and is killed once those that it has begun are over."""
        self.hung = False
        """It holds an attempt that was given up and may still be running."""
        self.stuck = False
        """It was killed because it no longer responded."""
        self._interactive = config.interactive
        self._outbox: SimpleQueue[ToWorker | None] = SimpleQueue()
        (its_input, our_output), (our_input, its_output) = os.pipe(), os.pipe()
        ends = (its_input, its_output)
        # -P keeps a project's own `json.py` or `click.py` from shadowing what the worker needs.
        command = [sys.executable, "-P", "-m", __name__.rpartition(".")[0]]
        variables = {f"{PREFIX}CONFIG": config.settings_file} if config.settings_file else {}
        self._process = subprocess.Popen(
            [*command, *map(str, (os.getpid(), *ends))],
            pass_fds=ends,
            stdin=None if config.interactive else subprocess.DEVNULL,
            stdout=None if config.keeps_stdout else _STDERR,
            start_new_session=not config.interactive,
            env={**os.environ, **variables, "PYTHONUNBUFFERED": "1"},
        )
        for end in ends:
            os.close(end)
        self._channel = Channel(os.fdopen(our_input, "rb"), os.fdopen(our_output, "wb"))
        self.send(config)
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(budget, news), daemon=True).start()

    @property
    def exited(self) -> bool:
        return self._process.poll() is not None

    def send(self, message: ToWorker) -> None:
        self._outbox.put(message)

    def give(self, pending: PendingJob) -> None:
        if not self.jobs:
            self.active = time.monotonic()
        self.jobs[pending.job.attempt_id] = pending
        self.send(pending.job)

    def wait(self, timeout: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)

    def kill(self) -> int:
        """Ends the worker and what it has started. Returns its exit status."""
        if not self._interactive:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._outbox.put(None)
        return self._process.wait()

    def _write(self) -> None:
        with suppress(BrokenPipeError), self._channel.outgoing:
            for message in iter(self._outbox.get, None):
                self._channel.send(message)

    def _read(self, budget: Budget, news: SimpleQueue[_Inbox]) -> None:
        try:
            for message in self._channel:
                if isinstance(message, WorkerStatus):
                    self.active = time.monotonic()
                    news.put((self, message))
                elif isinstance(message, CallRequest):
                    self.send(CallPermit(budget.take()))
                elif isinstance(message, AttemptStarted):
                    self.begun += 1
                    if pending := self.jobs.get(message.attempt_id):
                        pending.began = time.monotonic()
                elif pending := self.jobs.get(message.run_id):
                    pending.events.append(message)
        finally:
            self._channel.incoming.close()
            news.put((self, None))


_log = logging.getLogger(__name__)

_START_S = 300.0
_GRACE_S = 2.0
_LEAVE_S = 10.0
_AHEAD_S = 0.2
_MAX_AHEAD = 16
_MAX_BOUNCES = 3


@dataclass(frozen=True, slots=True)
class AttemptEvents:
    """A baseline, and the whole run that the candidate made of it."""

    baseline: Run
    events: list[TraceEvent]


class WorkerPool:
    """Use from the main thread. `limit` caps the attempts in flight in all workers together."""

    def __init__(self, config: WorkerConfig, processes: int, limit: int, budget: Budget) -> None:
        self._config = config
        self._processes = processes
        self._limit = limit
        self._budget = budget
        self._news: SimpleQueue[_Inbox] = SimpleQueue()
        self._queue: deque[PendingJob] = deque()
        self._done: list[AttemptEvents] = []
        self._ready: WorkerReady | None = None
        self._ahead = 0
        """Jobs that wait in each worker, so that quick ones do not wait for the parent."""
        self._workers = [WorkerProcess(config, budget, self._news) for _ in range(processes)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Idle workers leave their set-up in good order. Attempts in flight are dropped."""
        idle = [w for w in self._workers if w.ready and not w.jobs and not w.retiring]
        for worker in idle:
            worker.send(Shutdown())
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

    def ready(self) -> WorkerReady:
        """Waits for a worker to load the candidate. Raises `UsageError` if it cannot."""
        while self._ready is None:
            self._step(0.2)
        return self._ready

    def submit(self, baseline: Run, plan: ReplayPlan) -> None:
        self._queue.append(PendingJob(Job(new_id(), baseline, plan)))
        self._dispatch()

    def withdraw(self) -> list[Run]:
        """Takes back the runs that no worker has been given."""
        taken = [pending.job.baseline for pending in self._queue]
        self._queue.clear()
        return taken

    def collect(self, timeout: float) -> list[AttemptEvents]:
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
            self._workers.append(WorkerProcess(self._config, self._budget, self._news))
        self._dispatch()

    def _flying(self) -> int:
        return sum(len(worker.jobs) for worker in tuple(self._workers))

    def _dispatch(self) -> None:
        while self._queue and self._flying() < self._limit + self._processes * self._ahead:
            room = 1 if self._queue[0].alone else self._config.slots + self._ahead
            free = [
                worker
                for worker in self._workers
                if worker.ready and not worker.retiring and len(worker.jobs) < room
                if not any(pending.alone for pending in worker.jobs.values())
            ]
            if not free:
                return
            min(free, key=lambda worker: len(worker.jobs)).give(self._queue.popleft())

    def _hear(self, worker: WorkerProcess, message: WorkerStatus | None) -> None:
        if message is None:
            self._bury(worker)
        elif isinstance(message, DebuggerQuit):
            raise KeyboardInterrupt
        elif isinstance(message, LoadFailed):
            raise UsageError(message.reason)
        elif isinstance(message, WorkerReady):
            self._ready = self._ready or message
            if message.code != self._ready.code:
                raise UsageError(
                    "The candidate's code changed during the replay, and a new worker has loaded "
                    "the new code. Start the replay again."
                )
            worker.ready = True
        elif (pending := worker.jobs.pop(message.attempt_id, None)) is None:
            return
        elif isinstance(message, AttemptOverdue):
            worker.retiring = worker.hung = True
            self._abort(pending, self._timed_out(message.where))
        elif message.failure or not _ended(pending.events):
            self._abort(pending, Stop("crashed", message.failure or "the attempt did not end"))
        else:
            self._done.append(AttemptEvents(pending.job.baseline, pending.events))
            if self._config.slots == 1 and not self._config.interactive:
                self._ahead = min(int(_AHEAD_S / max(message.seconds, 1e-6)), _MAX_AHEAD)

    def _inspect(self, worker: WorkerProcess) -> None:
        """Kills a worker that is of no more use. Its pipe then ends, which `_bury` hears."""
        now, timeout = time.monotonic(), self._config.timeout
        begun = [pending.began for pending in worker.jobs.values() if pending.began is not None]
        if timeout is None:
            pass
        elif not worker.ready and now - worker.active > (allowed := max(timeout, _START_S)):
            raise UsageError(
                f"{self._loaded()} did not finish importing and setting up in {allowed:g} s. "
                "Does it start a server or wait for input at import?"
            )
        elif worker.jobs and now - min(begun, default=worker.active) > timeout + _GRACE_S:
            worker.stuck = True
        # A process that the candidate forked can hold the pipe open after the worker has exited.
        if worker.stuck or (worker.retiring and not begun) or worker.exited:
            worker.retiring = True
            worker.kill()

    def _bury(self, worker: WorkerProcess) -> None:
        worker.wait(1)
        status = worker.kill()
        self._workers.remove(worker)
        death = f"was killed by {_signal(-status)}" if status < 0 else f"exited with code {status}"
        killed = status == -signal.SIGKILL and not worker.stuck
        if not worker.ready and not (killed and self._ready):
            raise UsageError(f"The worker {death} while it was loading {self._loaded()}.")
        stop = self._timed_out(None) if worker.stuck else Stop("crashed", f"the worker {death}")
        begun = sum(pending.began is not None for pending in worker.jobs.values())
        for pending in reversed(worker.jobs.values()):
            if _ended(pending.events):
                self._done.append(AttemptEvents(pending.job.baseline, pending.events))
            elif pending.began is None:
                # A worker that dies before it begins anything must not be replaced forever.
                bounces = pending.bounces + (not worker.begun)
                if bounces < _MAX_BOUNCES:
                    self._queue.appendleft(replace(pending, bounces=bounces))
                else:
                    self._abort(pending, stop)
            elif pending.alone or (begun == 1 and not killed and not worker.hung):
                self._abort(pending, stop)
            else:
                # Another attempt, or someone outside, may be the cause.
                job = replace(pending.job, attempt_id=new_id())
                self._queue.appendleft(PendingJob(job, alone=True))

    def _abort(self, pending: PendingJob, stop: Stop) -> None:
        job, kept = pending.job, [e for e in pending.events if not isinstance(e, RunEnded)]
        _log.info("attempt stopped", extra={"run_id": job.baseline.id, "reason": stop.message})
        *start, end = abort_events(job.baseline, job.plan, job.attempt_id, stop)
        events: list[TraceEvent] = [*(kept or start)]
        events.append(end.model_copy(update={"seq": max(event.seq for event in events) + 1}))
        self._done.append(AttemptEvents(job.baseline, events))

    def _timed_out(self, where: str | None) -> Stop:
        at = f", at {where}" if where else ""
        return Stop(
            "timeout",
            f"the candidate was still running after {self._config.timeout:g} s{at}. "
            "Raise --timeout if it needs longer.",
        )

    def _loaded(self) -> str:
        return self._config.agent or self._config.setup or "replay-engine"


def _ended(events: list[TraceEvent]) -> bool:
    return any(isinstance(event, RunEnded) for event in reversed(events))


def _signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
