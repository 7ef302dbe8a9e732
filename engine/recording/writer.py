"""The background thread that builds recorded events and appends them to the log in batches."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, NamedTuple

from replay_engine.capture.boundary import in_scope
from replay_engine.errors import RecordingError
from replay_engine.finalizers import Signal
from replay_engine.recording import counters
from replay_engine.recording.counters import log_failure
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.log.protocol import Outbox
    from replay_engine.schemas.trace import TraceEvent

LINGER_SECONDS = 0.1
"""How long an event may wait for others. It bounds what `kill -9` can take from a run."""
STALL_SECONDS = 5.0
"""How long an agent waits for the disk. After that, new runs are dropped until it responds."""

_RETRY_SECONDS = 1.0
_BACKLOG = 2000
_MAX_BACKLOG = 50_000


class _Waiter(NamedTuple):
    future: Future[None]
    failure: Callable[[], RecordingError | None]


class Writer:
    """A queue of work and its thread. A process has one for each destination.

    Recorders `submit` functions, which run on the thread and `emit` events. No method raises, and
    only the constructor, `has_room`, `flush` and the future from `stored` make an agent wait.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queue: deque[Callable[[], None] | _Waiter] = deque()
        self._batch: list[TraceEvent] = []
        self._pending = Signal()
        self._urgent = Signal()
        self._opened = threading.Event()
        self._outbox: Outbox | None = None
        self._busy_since: float | None = time.monotonic()
        self._failure: tuple[float, RecordingError] | None = None
        self._unreported: RecordingError | None = None
        self._lost = False
        self._closed = False
        self._running = threading.Lock()
        self._wake()
        # A fork in the middle of the thread's imports would leave the child with half a module.
        self._opened.wait(STALL_SECONDS)

    def why_unavailable(self) -> str | None:
        """Why a new run cannot be recorded now, or `None`. The caller then drops that run."""
        why = None
        if self.stalled:
            why = "the disk does not respond"
        elif self._failure and time.monotonic() - self._failure[0] < _RETRY_SECONDS:
            why = str(self._failure[1])
        elif self._outbox and not self._outbox.has_room():
            why = "the spool or its disk is full"
        self._lost |= why is not None
        return why

    @property
    def stalled(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > STALL_SECONDS

    def has_room(self) -> bool:
        """Whether the queue can take more. If it is long, this waits for the thread first."""
        if len(self._queue) > _BACKLOG and not self.stalled:
            wait([self.stored()], STALL_SECONDS)
        return len(self._queue) < _MAX_BACKLOG

    def emit(self, event: "TraceEvent") -> None:
        """Adds an event to the batch. Call it only from submitted work."""
        self._batch.append(event)

    def submit(self, work: Callable[[], None]) -> None:
        """Queues a function to run on the thread, in order. It must not raise."""
        self._queue.append(work)
        if self._closed or not self._pending.is_set():
            self._wake()

    def stored(self, failure: Callable[[], RecordingError | None] = lambda: None) -> Future[None]:
        """A future that is done when all submitted work is on disk.

        It fails if events were lost, or if `failure()` returns an error at that point.
        """
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        self._queue.append(_Waiter(future, failure))
        self._urgent.set()
        self._wake()
        return future

    def flush(self, timeout: float) -> bool:
        """Whether everything since the last flush reached the log within the time."""
        deadline = time.monotonic() + timeout
        try:
            self.stored().exception(timeout)
            left = max(0.0, deadline - time.monotonic())
            delivered = self._outbox is None or self._outbox.drain(left)
        except TimeoutError:
            return False
        except Exception as error:
            log_failure("failures", "The recorder could not flush", error)
            return False
        lost, self._lost = self._lost, False
        return delivered and not lost

    def close(self) -> None:
        """Makes the thread close the outbox and exit when idle. Unfinished runs can still write."""
        self._closed = True
        self.stored()

    def _wake(self) -> None:
        self._pending.set()
        if self._running.acquire(blocking=False):
            with in_scope(None):
                threading.Thread(
                    target=self._work, name="replay-engine-writer", daemon=True
                ).start()

    def _work(self) -> None:
        if not self._closed:
            self._write()  # opens the outbox, which also starts on what an earlier process left
        self._busy_since = None
        self._opened.set()
        while True:
            self._pending.wait()
            self._urgent.wait(LINGER_SECONDS)
            self._pending.clear()
            self._urgent.clear()
            self._busy_since = time.monotonic()
            waiters = []
            for _ in range(len(self._queue)):
                if isinstance(work := self._queue.popleft(), _Waiter):
                    waiters.append(work)
                else:
                    work()
                del work  # or the last request would be held for as long as the thread is idle
            if self._batch:
                self._write()
            self._busy_since = None
            if waiters:
                self._release(waiters)
            if self._closed and self._outbox is None:
                self._running.release()
                if not self._queue or not self._running.acquire(blocking=False):
                    return

    def _write(self) -> None:
        events, self._batch = self._batch, []
        try:
            if self._outbox is None:
                from replay_engine.log import open_outbox

                self._outbox = open_outbox(self._settings)
            if events:
                self._outbox.put(self._settings.topic, events)
        except Exception as error:
            if events:
                self._unreported = RecordingError(f"Events could not be stored: {error}")
                self._failure = time.monotonic(), self._unreported
                self._lost = True
                counters.add("events_dropped", len(events))
                log_failure("failures", f"The recorder lost {len(events)} events", error)

    def _release(self, waiters: list[_Waiter]) -> None:
        lost, self._unreported = self._unreported, None
        for waiter in waiters:
            if failure := lost or waiter.failure():
                waiter.future.set_exception(failure)
            else:
                waiter.future.set_result(None)
        if self._closed and self._outbox:
            outbox, self._outbox = self._outbox, None
            try:
                outbox.close()
            except Exception as error:
                log_failure("failures", "The recorder could not close its log", error)
