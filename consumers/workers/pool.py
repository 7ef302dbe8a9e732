"""The parent's side: shares runs among workers, so that a hang or a crash costs only its run."""

import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from typing import Self, TypeAlias

from replay_engine.capture.carried_state import CarriedState
from replay_engine.capture.fetches import FetchFinder
from replay_engine.clock import new_id
from replay_engine.consumers.workers import messages
from replay_engine.consumers.workers.messages import Channel, WorkerConfig, WorkerStatus
from replay_engine.errors import CorruptRunError, UsageError
from replay_engine.replaying.attempt import abort_events
from replay_engine.replaying.job import Job
from replay_engine.replaying.live.budget import Budget
from replay_engine.replaying.sandbox.variables import dummy_keys, variables_for
from replay_engine.replaying.trial import FinishedJob
from replay_engine.runs.details import RunDetails
from replay_engine.runs.run import Stop
from replay_engine.schemas.trace import RunEnded, TraceEvent
from replay_engine.settings import PREFIX
from replay_engine.store.history import History

_log = logging.getLogger(__name__)

_STDERR = 2
_START_S = 300.0
_GRACE_S = 2.0
_SHUTDOWN_S = 10.0
_PREFETCH_S = 0.2
_MAX_PREFETCH = 16
_MAX_REQUEUES = 3
_MAX_ENVIRONMENTS = 4
"""Workers are kept for this many environments, since runs of several may alternate in a log."""
_ABOUT_A_KEY = re.compile(r"key|credential", re.IGNORECASE)

_Notice: TypeAlias = tuple["WorkerProcess", WorkerStatus | None]
"""A message from a worker, or `None` once the worker is gone."""


@dataclass(slots=True)
class PendingJob:
    """A job that is queued or in a worker, with the events that its attempt has made so far."""

    submitted: Job
    job: Job
    """As `submitted`, but with a new attempt id if it is tried again."""
    variables: dict[str, str]
    """The environment that its worker must have been started with."""
    alone: bool = False
    """Its worker died, so it is tried again in a worker of its own to see if it is the cause."""
    requeues: int = 0
    started_at: float | None = None
    events: list[TraceEvent] = field(default_factory=list)

    def finished(self, carried: CarriedState | None = None) -> FinishedJob:
        return FinishedJob(self.submitted, self.events, carried)


class WorkerProcess:
    """Starts the process, and moves messages in threads, so that no call here waits for it.

    Create it in the main thread: Linux ties the worker's life to the thread that started it.
    """

    def __init__(
        self,
        config: WorkerConfig,
        variables: dict[str, str],
        budget: Budget,
        look_up: Callable[[messages.Lookup], object],
        inbox: SimpleQueue[_Notice],
    ) -> None:
        self.variables = variables
        self._look_up = look_up
        self.jobs: dict[str, PendingJob] = {}
        self.last_active = time.monotonic()
        """When it was started, last reported, or was given a job while idle."""
        self.ready = False
        self.started_jobs = 0
        self.retiring = False
        """It is given no more jobs, and is killed once those that it has begun are over."""
        self.has_overdue = False
        """It holds an attempt that was given up and may still be running."""
        self.unresponsive = False
        """It was killed because it no longer responded."""
        self._interactive = config.interactive
        self._outbox: SimpleQueue[messages.ToWorker | None] = SimpleQueue()
        (its_input, our_output), (our_input, its_output) = os.pipe(), os.pipe()
        ends = (its_input, its_output)
        # -P keeps a project's own `json.py` or `click.py` from shadowing what the worker needs.
        command = [sys.executable, "-P", "-m", __name__.rpartition(".")[0]]
        own = {f"{PREFIX}CONFIG": config.settings_file} if config.settings_file else {}
        # A worker that is killed cannot remove its scratch folder, so that is made in one of ours.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        own |= {"TMPDIR": self._scratch.name, "PYTHONUNBUFFERED": "1"}
        # tiktoken's cache lies in the temporary folder, and is still to be found.
        usual = {"DATA_GYM_CACHE_DIR": os.path.join(tempfile.gettempdir(), "data-gym-cache")}
        self._process = subprocess.Popen(
            [*command, *map(str, (os.getpid(), *ends))],
            pass_fds=ends,
            stdin=None if config.interactive else subprocess.DEVNULL,
            stdout=None if config.keeps_stdout else _STDERR,
            start_new_session=not config.interactive,
            env={**usual, **os.environ, **variables, **own},
        )
        for end in ends:
            os.close(end)
        self._channel = Channel(os.fdopen(our_input, "rb"), os.fdopen(our_output, "wb"))
        self.send(config)
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(budget, inbox), daemon=True).start()

    @property
    def exited(self) -> bool:
        return self._process.poll() is not None

    def send(self, message: messages.ToWorker) -> None:
        self._outbox.put(message)

    def assign(self, pending: PendingJob) -> None:
        if not self.jobs:
            self.last_active = time.monotonic()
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
        status = self._process.wait()
        self._scratch.cleanup()
        return status

    def _write(self) -> None:
        with suppress(BrokenPipeError), self._channel.outgoing:
            for message in iter(self._outbox.get, None):
                self._channel.send(message)

    def _read(self, budget: Budget, inbox: SimpleQueue[_Notice]) -> None:
        try:
            for message in self._channel:
                if isinstance(message, WorkerStatus):
                    self.last_active = time.monotonic()
                    inbox.put((self, message))
                elif isinstance(message, messages.CallRequest):
                    self.send(messages.CallPermit(budget.take()))
                elif isinstance(message, messages.Lookup):
                    self.send(messages.LookupAnswer(self._look_up(message)))
                elif isinstance(message, messages.AttemptStarted):
                    self.started_jobs += 1
                    if pending := self.jobs.get(message.attempt_id):
                        pending.started_at = time.monotonic()
                elif pending := self.jobs.get(message.run_id):
                    pending.events.append(message)
        finally:
            self._channel.incoming.close()
            inbox.put((self, None))


class WorkerPool:
    """Makes up to `limit` attempts at once in worker processes, and replaces those that fail.

    Use it from the main thread. Leaving the block may wait. So may `ready` and `collect`, which
    raise `UsageError` if a worker cannot load the candidate.

    A run goes to a worker that was started with its recorded environment. The first workers get
    that of `sample`, which should be the details of a run that is about to be submitted.
    """

    def __init__(
        self,
        config: WorkerConfig,
        processes: int,
        limit: int,
        budget: Budget,
        sample: RunDetails = RunDetails(),  # noqa: B008
        find_fetch: FetchFinder = lambda key, held_by: None,
    ) -> None:
        self.history: History | None = None
        """What workers borrow answers from. Set it before a job that may need it is submitted."""
        self._config = config
        self._find_fetch = find_fetch
        self._more_keys: dict[str, str] = {}
        """Dummy keys that no recording had, and without which the candidate cannot be imported."""
        self._processes = processes
        self._limit = limit
        self._budget = budget
        self._inbox: SimpleQueue[_Notice] = SimpleQueue()
        self._queue: deque[PendingJob] = deque()
        self._done: list[FinishedJob] = []
        self._ready: messages.WorkerReady | None = None
        self._prefetch = 0
        """Jobs that wait in each worker, so that quick ones do not wait for the parent."""
        self._workers: list[WorkerProcess] = []
        self._start_workers(variables_for(sample, config.options))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Lets idle workers close their set-up, then kills all. Attempts in flight are dropped."""
        idle = [w for w in self._workers if w.ready and not w.jobs and not w.retiring]
        for worker in idle:
            worker.send(messages.Shutdown())
        deadline = time.monotonic() + _SHUTDOWN_S
        try:
            for worker in idle:
                worker.wait(deadline - time.monotonic())
        finally:
            for worker in self._workers:
                worker.kill()

    @property
    def pending(self) -> int:
        """Jobs submitted and not yet collected."""
        return len(self._queue) + len(self._done) + self._assigned()

    @property
    def full(self) -> bool:
        return len(self._queue) >= self._limit + self._processes * self._prefetch

    def ready(self) -> messages.WorkerReady:
        """Waits until a worker has loaded the candidate."""
        while self._ready is None:
            self._step(0.2)
        return self._ready

    def submit(self, job: Job) -> None:
        details, baseline = RunDetails(), job.baseline
        with suppress(CorruptRunError):  # Its attempt will report that.
            details = RunDetails.parse(baseline.started.details if baseline.started else None)
        variables = variables_for(details, self._config.options)
        self._queue.append(PendingJob(job, job, variables))
        self._dispatch()

    def withdraw(self) -> list[Job]:
        """Takes back the jobs that no worker has been given."""
        taken = [pending.submitted for pending in self._queue]
        self._queue.clear()
        return taken

    def collect(self, timeout: float) -> list[FinishedJob]:
        """Waits up to `timeout` seconds for a message, and returns the attempts that are over."""
        self._step(timeout)
        done, self._done = self._done, []
        return done

    def _step(self, timeout: float) -> None:
        try:
            while True:
                self._handle(*self._inbox.get(timeout=timeout))
                timeout = 0
        except Empty:
            pass
        for worker in self._workers:
            self._kill_if_useless(worker)
        if self._queue:
            self._start_workers(self._queue[0].variables)
        self._dispatch()

    def _start_workers(self, variables: dict[str, str]) -> None:
        """Starts workers until this environment has enough, and retires some of other ones."""
        variables = self._more_keys | variables
        active = [worker for worker in self._workers if not worker.retiring]
        for _ in range(self._processes - sum(w.variables == variables for w in active)):
            self._workers.append(
                WorkerProcess(self._config, variables, self._budget, self._look_up, self._inbox)
            )
        idle = [w for w in active if w.ready and not w.jobs and w.variables != variables]
        for worker in idle[: max(0, len(active) - self._processes * _MAX_ENVIRONMENTS)]:
            worker.retiring = True

    def _look_up(self, lookup: messages.Lookup) -> object:
        if lookup.what == "fetch":
            return self._find_fetch(*lookup.arguments)
        return getattr(self.history, lookup.what)(*lookup.arguments)

    def _assigned(self) -> int:
        return sum(len(worker.jobs) for worker in tuple(self._workers))

    def _dispatch(self) -> None:
        while self._queue and self._assigned() < self._limit + self._processes * self._prefetch:
            room = 1 if self._queue[0].alone else self._config.slots + self._prefetch
            free = [
                worker
                for worker in self._workers
                if worker.ready and not worker.retiring and len(worker.jobs) < room
                if worker.variables == self._more_keys | self._queue[0].variables
                if not any(pending.alone for pending in worker.jobs.values())
            ]
            if not free:
                return
            min(free, key=lambda worker: len(worker.jobs)).assign(self._queue.popleft())

    def _handle(self, worker: WorkerProcess, message: WorkerStatus | None) -> None:
        if worker not in self._workers:
            return
        if message is None:
            self._handle_exit(worker)
        elif isinstance(message, messages.DebuggerQuit):
            raise KeyboardInterrupt
        elif isinstance(message, messages.LoadFailed):
            self._handle_load_failure(worker, message.reason)
        elif isinstance(message, messages.WorkerReady):
            self._ready = self._ready or message
            if message.code_digest != self._ready.code_digest:
                raise UsageError(
                    "The candidate's code changed during the replay, and a new worker has loaded "
                    "the new code. Start the replay again."
                )
            worker.ready = True
        elif (pending := worker.jobs.pop(message.attempt_id, None)) is None:
            return
        elif isinstance(message, messages.AttemptOverdue):
            worker.retiring = worker.has_overdue = True
            if message.ended and _has_ended(pending.events):
                self._done.append(pending.finished())
            else:
                self._abort(pending, self._timeout_stop(message.where))
        elif message.failure or not _has_ended(pending.events):
            self._abort(pending, Stop("crashed", message.failure or "the attempt did not end"))
        else:
            self._done.append(pending.finished(message.carried))
            if self._config.slots == 1 and not self._config.interactive:
                self._prefetch = min(int(_PREFETCH_S / max(message.seconds, 1e-6)), _MAX_PREFETCH)

    def _handle_load_failure(self, worker: WorkerProcess, reason: str) -> None:
        """Tries again with more dummy keys, as a candidate may build a client that is new."""
        keys = dummy_keys(RunDetails(), self._config.options)
        # Azure's key is set only on request: programs that find it insist on an endpoint too.
        names = [name for name in keys if name in reason] or keys.keys() - {"AZURE_OPENAI_API_KEY"}
        if set(names) <= worker.variables.keys() or not _ABOUT_A_KEY.search(reason):
            raise UsageError(reason)
        self._more_keys |= {name: keys[name] for name in names}
        worker.kill()
        self._workers.remove(worker)
        self._start_workers(worker.variables)

    def _kill_if_useless(self, worker: WorkerProcess) -> None:
        """Kills a worker that is stuck, retired or dead. The end of its pipe then reports that."""
        now, timeout = time.monotonic(), self._config.timeout
        starts = [one.started_at for one in worker.jobs.values() if one.started_at is not None]
        if timeout is None:
            pass
        elif not worker.ready and now - worker.last_active > (allowed := max(timeout, _START_S)):
            raise UsageError(
                f"{self._target()} did not finish importing and setting up in {allowed:g} s. "
                "Does it start a server or wait for input at import?"
            )
        elif worker.jobs and now - min(starts, default=worker.last_active) > timeout + _GRACE_S:
            worker.unresponsive = True
        # A process that the candidate forked can hold the pipe open after the worker has exited.
        if worker.unresponsive or (worker.retiring and not starts) or worker.exited:
            worker.retiring = True
            worker.kill()

    def _handle_exit(self, worker: WorkerProcess) -> None:
        """Settles each job of a worker that is gone: it is finished, queued again or given up."""
        worker.wait(1)
        status = worker.kill()
        self._workers.remove(worker)
        death = _describe_exit(status)
        killed = status == -signal.SIGKILL and not worker.unresponsive
        if not worker.ready and not (killed and self._ready):
            raise UsageError(f"The worker {death} while it was loading {self._target()}.")
        crashed = Stop("crashed", f"the worker {death}")
        stop = self._timeout_stop(None) if worker.unresponsive else crashed
        running = sum(pending.started_at is not None for pending in worker.jobs.values())
        for pending in reversed(worker.jobs.values()):
            if _has_ended(pending.events):
                self._done.append(pending.finished())
            elif pending.started_at is None:
                # A worker that dies before it begins anything must not be replaced forever.
                requeues = pending.requeues + (not worker.started_jobs)
                if requeues < _MAX_REQUEUES:
                    self._queue.appendleft(replace(pending, requeues=requeues))
                else:
                    self._abort(pending, stop)
            elif pending.alone or (running == 1 and not killed and not worker.has_overdue):
                self._abort(pending, stop)
            else:
                # Another attempt, or a kill from outside, may be the cause.
                job = replace(pending.job, attempt_id=new_id())
                self._queue.appendleft(
                    PendingJob(pending.submitted, job, pending.variables, alone=True)
                )

    def _abort(self, pending: PendingJob, stop: Stop) -> None:
        """Ends the attempt with `stop`, and keeps the steps that it has made."""
        job, kept = pending.job, [e for e in pending.events if not isinstance(e, RunEnded)]
        _log.info("attempt stopped", extra={"run_id": job.baseline.id, "reason": stop.message})
        *start, end = abort_events(job, stop)
        events: list[TraceEvent] = [*(kept or start)]
        events.append(end.model_copy(update={"seq": max(event.seq for event in events) + 1}))
        self._done.append(FinishedJob(pending.submitted, events))

    def _timeout_stop(self, where: str | None) -> Stop:
        at = f", at {where}" if where else ""
        return Stop(
            "timeout",
            f"the candidate was still running after {self._config.timeout:g} s{at}. "
            "Raise --timeout if it needs longer.",
        )

    def _target(self) -> str:
        return self._config.agent or self._config.setup or "replay-engine"


def _has_ended(events: list[TraceEvent]) -> bool:
    return any(isinstance(event, RunEnded) for event in reversed(events))


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
