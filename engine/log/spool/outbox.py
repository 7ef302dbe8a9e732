"""The recorder's `Outbox` for Kafka: it writes to the spool, and a thread does the rest."""

import contextvars
import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import closing

from replay_engine.errors import LogError, ReplayEngineError
from replay_engine.log import blocks
from replay_engine.log.destination import Destination
from replay_engine.log.spool.queue import Spool
from replay_engine.log.spool.shipper import Shipper
from replay_engine.permission import permitted
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import Settings

_IDLE_S = 0.5
_GATHER_S = 0.05
_MAX_BACKOFF_S = 2.0
_DRAIN_POLL_S = 0.01
_WARN_EVERY_S = 60.0

logger = logging.getLogger("replay_engine")


class _Process:
    """What a forked child must not inherit."""

    def __init__(self) -> None:
        self.writer = int.from_bytes(os.urandom(7))
        self.work = threading.Event()
        self.hurry = threading.Event()
        self.drops: list[None] = []
        self.warned: dict[str, float] = {}


class SpoolOutbox:
    """Starts by delivering what earlier processes left. Usable on both sides of a `fork`."""

    def __init__(self, settings: Settings) -> None:
        self._destination = Destination.of(settings)
        self._spool = Spool(settings.spool)
        self._limit_mb = settings.spool_limit_mb
        self._why_full = self._spool.why_full(self._limit_mb)
        self._closed = False
        self._processes: dict[int, _Process] = {}
        self._process()

    def has_room(self) -> bool:
        """Each false answer counts as one dropped run."""
        if (why := self._why_full) is None:
            return True
        self._process().drops.append(None)
        self._warn("full", f"{why}, so new runs are dropped. Run `replay-engine ship`.")
        return False

    def put(self, topic: str, events: Sequence[TraceEvent]) -> None:
        process = self._process()
        packed = list(blocks.pack(blocks.by_run(events)))
        try:
            self._spool.add(self._destination, process.writer, topic, packed)
        except LogError as error:
            self._why_full = str(error).rstrip(".")
            raise
        self._why_full = self._spool.why_full(self._limit_mb)
        process.work.set()

    def drain(self, timeout: float) -> bool:
        process = self._process()
        deadline, newest = time.monotonic() + timeout, self._spool.newest()
        self._store_drops(process)
        process.hurry.set()
        process.work.set()
        while (oldest := self._spool.oldest(self._destination)) is not None and oldest <= newest:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_DRAIN_POLL_S)
        self._why_full = self._spool.why_full(self._limit_mb)
        return not self._spool.has_set_aside(self._destination, process.writer)

    def close(self) -> None:
        self._closed = True
        process = self._process()
        process.hurry.set()
        process.work.set()
        try:
            self._store_drops(process)
        finally:
            self._spool.close()

    def _process(self) -> _Process:
        pid = os.getpid()
        if pid not in self._processes:
            fresh = _Process()
            if self._processes.setdefault(pid, fresh) is fresh and not self._closed:
                thread = threading.Thread(
                    target=self._ship, args=(fresh,), name="replay-engine-shipper", daemon=True
                )
                contextvars.Context().run(thread.start)
        return self._processes[pid]

    def _ship(self, process: _Process) -> None:
        backoff, shipper = _GATHER_S, Shipper(self._spool, self._destination)
        with permitted(), closing(self._spool), closing(shipper):
            while not self._closed:
                process.work.clear()
                process.hurry.clear()
                try:
                    self._store_drops(process)
                    self._why_full = self._spool.why_full(self._limit_mb)
                    if not shipper.step():
                        # Another process may have left something, so look now and then anyway.
                        process.work.wait(_IDLE_S)
                        process.hurry.wait(_GATHER_S)
                    backoff = _GATHER_S
                except Exception as error:  # The thread must outlive whatever goes wrong.
                    cause = error if isinstance(error, ReplayEngineError) else repr(error)
                    self._warn("stuck", f"{cause} Events wait in {self._spool.path}.")
                    shipper.close()
                    backoff = min(backoff * 2, _MAX_BACKOFF_S)
                    process.hurry.wait(backoff)

    def _store_drops(self, process: _Process) -> None:
        drops, process.drops = process.drops, []
        if drops:
            try:
                self._spool.note_drops(len(drops))
            except LogError:  # The disk is full. They are counted once it is not.
                process.drops += drops

    def _warn(self, subject: str, message: str) -> None:
        warned, now = self._process().warned, time.monotonic()
        if now - warned.get(subject, -_WARN_EVERY_S) >= _WARN_EVERY_S:
            warned[subject] = now
            logger.warning("%s", message)
