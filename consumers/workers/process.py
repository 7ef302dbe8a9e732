"""The parent's handle on one worker process."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TypeAlias

from replay_engine.consumers.workers.messages import (
    Began,
    Channel,
    Claim,
    Grant,
    Job,
    Report,
    ToWorker,
    WorkerConfig,
)
from replay_engine.replaying.live.budget import Budget
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import PREFIX

_STDERR = 2

News: TypeAlias = tuple["Worker", Report | None]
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


class Worker:
    """Starts the process, and moves messages in threads, so that no call here waits for it.

    Create it in the main thread: Linux ties the worker's life to the thread that started it.
    """

    def __init__(self, brief: WorkerConfig, budget: Budget, news: SimpleQueue[News]) -> None:
        self.flights: dict[str, PendingJob] = {}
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
        self._interactive = brief.interactive
        self._outbox: SimpleQueue[ToWorker | None] = SimpleQueue()
        (its_input, our_output), (our_input, its_output) = os.pipe(), os.pipe()
        ends = (its_input, its_output)
        # -P keeps a project's own `json.py` or `click.py` from shadowing what the worker needs.
        command = [sys.executable, "-P", "-m", __name__.rpartition(".")[0]]
        config = {f"{PREFIX}CONFIG": brief.config} if brief.config else {}
        self._process = subprocess.Popen(
            [*command, *map(str, (os.getpid(), *ends))],
            pass_fds=ends,
            stdin=None if brief.interactive else subprocess.DEVNULL,
            stdout=None if brief.keeps_stdout else _STDERR,
            start_new_session=not brief.interactive,
            env={**os.environ, **config, "PYTHONUNBUFFERED": "1"},
        )
        for end in ends:
            os.close(end)
        self._channel = Channel(os.fdopen(our_input, "rb"), os.fdopen(our_output, "wb"))
        self.send(brief)
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(budget, news), daemon=True).start()

    @property
    def exited(self) -> bool:
        return self._process.poll() is not None

    def send(self, message: ToWorker) -> None:
        self._outbox.put(message)

    def give(self, flight: PendingJob) -> None:
        if not self.flights:
            self.active = time.monotonic()
        self.flights[flight.job.attempt_id] = flight
        self.send(flight.job)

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

    def _read(self, budget: Budget, news: SimpleQueue[News]) -> None:
        try:
            for message in self._channel:
                if isinstance(message, Report):
                    self.active = time.monotonic()
                    news.put((self, message))
                elif isinstance(message, Claim):
                    self.send(Grant(budget.take()))
                elif isinstance(message, Began):
                    self.begun += 1
                    if flight := self.flights.get(message.attempt_id):
                        flight.began = time.monotonic()
                elif flight := self.flights.get(message.run_id):
                    flight.events.append(message)
        finally:
            self._channel.incoming.close()
            news.put((self, None))
