"""Forwards a spool to Kafka: in order, at least once, deleting only what was acknowledged."""

import dataclasses
import logging
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from replay_engine.errors import LogError, ReplayEngineError
from replay_engine.log import blocks
from replay_engine.log.blocks import Block
from replay_engine.log.destination import Destination, is_kafka
from replay_engine.log.spool.queue import Spool, SpooledBlock
from replay_engine.log.spool.status import SpoolStatus
from replay_engine.schemas.codec import CodecError
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.log.kafka.log import KafkaLog

_BATCH_BYTES = 8 << 20
_PATIENCE_S = 30.0
_RETRY_PAUSE_S = 0.25
_WARN_EVERY_S = 60.0

logger = logging.getLogger("replay_engine")

# A child forked in the middle of an import would be left with half a module.
_importing = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_importing.acquire,
        after_in_parent=_importing.release,
        after_in_child=_importing.release,
    )


class Shipper:
    """Sends one queue of a spool. Use from one thread."""

    def __init__(
        self,
        spool: Spool,
        queue: Destination,
        route: Destination | None = None,
        patience: float = _PATIENCE_S,
    ) -> None:
        """`route` replaces the login and the registry that the spool remembers."""
        self._spool = spool
        self._queue = queue
        self._route = route or queue
        self._patience = patience
        self._lock = spool.shipping_lock(queue)
        self._log: KafkaLog | None = None
        self._quiet_until = 0.0
        self.delivered = 0

    def step(self) -> bool:
        """Sends one batch. Returns false if there is none, or another process is at it."""
        if self._spool.oldest(self._queue) is None:
            return False
        try:
            log = self._log = self._log or self._connect()
            if not self._lock.acquire():
                return False
            try:
                self._send(log, self._spool.front(self._queue))
            finally:
                self._lock.release()
        except ReplayEngineError as error:
            self.close()
            with suppress(LogError):
                self._spool.note_error(self._queue, str(error))
            raise
        return True

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            log.close()

    def _connect(self) -> "KafkaLog":
        with _importing:
            from replay_engine.log.kafka.config import read_config
            from replay_engine.log.kafka.probe import require_broker
        # Importing kafka takes a third of a second, which is not spent on a broker that is down.
        tls = read_config(self._route.kafka_config).tls
        require_broker(self._route, tls, patience=0, slow_patience=self._patience)
        with _importing:
            from replay_engine.log.kafka.log import KafkaLog
        return KafkaLog(self._route, patience=self._patience)

    def _send(self, log: "KafkaLog", front: list[SpooledBlock]) -> None:
        topics: dict[str, list[tuple[SpooledBlock, bytes]]] = defaultdict(list)
        size = 0
        for waiting in front:
            try:
                values = blocks.unpack(waiting.data, waiting.count)
            except CodecError as error:
                whole = Block(waiting.key, waiting.count, 0, waiting.data)
                self._settle([waiting], [(waiting, whole, f"The spool is damaged: {error}.")])
                continue
            topics[waiting.topic] += ((waiting, value) for value in values)
            if (size := size + sum(map(len, values))) >= _BATCH_BYTES:
                break
        for topic, events in topics.items():
            reasons = log.deliver(topic, [(waiting.key, value) for waiting, value in events])
            rejected = [
                (waiting, blocks.single(waiting.key, value), reasons[index])
                for index, (waiting, value) in enumerate(events)
                if index in reasons
            ]
            self._settle(list({waiting.id: waiting for waiting, _ in events}.values()), rejected)
            self.delivered += len(events) - len(rejected)

    def _settle(
        self, done: list[SpooledBlock], rejected: list[tuple[SpooledBlock, Block, str]]
    ) -> None:
        self._spool.settle(done, rejected)
        if not rejected or time.monotonic() < self._quiet_until:
            return
        self._quiet_until = time.monotonic() + _WARN_EVERY_S
        for reason in {reason for _, _, reason in rejected}:
            logger.warning(
                "%s Events were set aside in %s; `replay-engine ship` tries them again.",
                reason,
                self._spool.path,
            )


def ship_in_rounds(settings: Settings, timeout: float) -> Generator[SpoolStatus, None, None]:
    """Delivers the spool each time that it is asked, and the first time what was set aside too.

    Connections outlast a round: a broker remembers each new producer for a day.
    """
    named = Destination.of(settings) if is_kafka(settings.log) else None
    if named is not None:
        from replay_engine.log.kafka.config import read_config

        read_config(named.kafka_config)  # A fault in the command's own file is wrong usage.
    patience = min(max(timeout, 1), _PATIENCE_S)
    shippers: dict[Destination, Shipper] = {}
    requeue = True
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool(settings.spool, create=False)))
        while True:
            if not spool.path.exists():
                yield SpoolStatus(str(spool.path))
                continue
            if requeue:
                spool.requeue()
                requeue = False
            delivered = 0
            for queue in spool.destinations():
                if queue not in shippers:
                    shipper = Shipper(spool, queue, _route(queue, named), patience)
                    shippers[queue] = stack.enter_context(closing(shipper))
                delivered += _ship(spool, queue, shippers[queue], timeout)
            yield dataclasses.replace(spool.status(), delivered=delivered)


def _route(queue: Destination, named: Destination | None) -> Destination:
    """What the command says about a cluster beats what the spool remembers of it."""
    if named is None or named.url != queue.url:
        return queue
    return Destination(
        queue.url,
        named.kafka_config or queue.kafka_config,
        named.schema_registry or queue.schema_registry,
    )


def _ship(spool: Spool, queue: Destination, shipper: Shipper, timeout: float) -> int:
    newest, front, deadline, before = spool.newest(), None, 0.0, shipper.delivered
    while (oldest := spool.oldest(queue)) is not None and oldest <= newest:
        if oldest != front:
            front, deadline = oldest, time.monotonic() + timeout
        elif time.monotonic() >= deadline:
            break
        with suppress(ReplayEngineError):  # The spool keeps the reason.
            if shipper.step():
                continue
        time.sleep(_RETRY_PAUSE_S)
    return shipper.delivered - before
