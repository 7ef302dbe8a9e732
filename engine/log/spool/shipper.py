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
from replay_engine.log import blocks, is_kafka
from replay_engine.log.blocks import Block
from replay_engine.log.kafka.config import Destination, read_config
from replay_engine.log.kafka.probe import require_broker
from replay_engine.log.spool.spool import Spool, SpooledBlock, SpoolStatus
from replay_engine.schemas.codec import CodecError
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.log.kafka.log import KafkaLog

_BATCH_BYTES = 8 << 20
_TIMEOUT_S = 30.0
_RETRY_PAUSE_S = 0.25
_WARN_EVERY_S = 60.0

logger = logging.getLogger("replay_engine")

# A fork waits for the shipper's import of kafka, or the child would get half-loaded modules.
_import_lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_import_lock.acquire,
        after_in_parent=_import_lock.release,
        after_in_child=_import_lock.release,
    )


class Shipper:
    """Sends one queue of a spool. Use from one thread."""

    def __init__(
        self,
        spool: Spool,
        queue: Destination,
        route: Destination | None = None,
        timeout: float = _TIMEOUT_S,
    ) -> None:
        """If `route` is given, its login and registry replace those that the spool has stored."""
        self._spool = spool
        self._queue = queue
        self._route = route or queue
        self._timeout = timeout
        self._lock = spool.shipping_lock(queue)
        self._log: KafkaLog | None = None
        self._quiet_until = 0.0
        self.delivered = 0

    def step(self) -> bool:
        """Sends one batch. Returns false if there is none, or another process is shipping."""
        if self._spool.oldest(self._queue) is None:
            return False
        try:
            log = self._log = self._log or self._connect()
            if not self._lock.acquire():
                return False
            try:
                self._send(log, self._spool.next_blocks(self._queue))
            finally:
                self._lock.release()
        except ReplayEngineError as error:
            self.close()
            with suppress(LogError):
                self._spool.record_error(self._queue, str(error))
            raise
        return True

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            log.close()

    def _connect(self) -> "KafkaLog":
        # Importing kafka takes a third of a second, so first find out whether a broker is up.
        tls = read_config(self._route.kafka_config).tls
        require_broker(self._route, tls, timeout=0, busy_timeout=self._timeout)
        with _import_lock:
            from replay_engine.log.kafka.log import KafkaLog
        return KafkaLog(self._route, timeout=self._timeout)

    def _send(self, log: "KafkaLog", batch: list[SpooledBlock]) -> None:
        topics: dict[str, list[tuple[SpooledBlock, bytes]]] = defaultdict(list)
        size = 0
        for waiting in batch:
            try:
                values = blocks.unpack(waiting.data, waiting.count)
            except CodecError as error:
                whole = Block(waiting.key, waiting.count, 0, waiting.data)
                self._remove_sent([waiting], [(waiting, whole, f"The spool is damaged: {error}.")])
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
            sent = {waiting.id: waiting for waiting, _ in events}
            self._remove_sent(list(sent.values()), rejected)
            self.delivered += len(events) - len(rejected)

    def _remove_sent(
        self, done: list[SpooledBlock], rejected: list[tuple[SpooledBlock, Block, str]]
    ) -> None:
        self._spool.remove_sent(done, rejected)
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
    """Delivers the spool and yields its status, once for each `next`.

    Only the first round retries what was set aside. Connections are kept between rounds, because a
    broker remembers each new producer for a day.
    """
    named = Destination.of(settings) if is_kafka(settings.log) else None
    if named is not None:
        read_config(named.kafka_config)  # A mistake in this file must raise, not be retried.
    send_timeout = min(max(timeout, 1), _TIMEOUT_S)
    shippers: dict[Destination, Shipper] = {}
    requeue = True
    with ExitStack() as stack:
        spool = stack.enter_context(closing(Spool(settings.spool, create=False)))
        while True:
            if not spool.path.exists():
                yield spool.status()
                continue
            if requeue:
                spool.requeue()
                requeue = False
            delivered = 0
            for queue in spool.destinations():
                if queue not in shippers:
                    shipper = Shipper(spool, queue, _route(queue, named), send_timeout)
                    shippers[queue] = stack.enter_context(closing(shipper))
                delivered += _ship(spool, queue, shippers[queue], timeout)
            yield dataclasses.replace(spool.status(), delivered=delivered)


def _route(queue: Destination, named: Destination | None) -> Destination:
    """How to reach a queue's cluster. The command's settings beat those that the spool stored."""
    if named is None or named.url != queue.url:
        return queue
    return Destination(
        queue.url,
        named.kafka_config or queue.kafka_config,
        named.schema_registry or queue.schema_registry,
    )


def _ship(spool: Spool, queue: Destination, shipper: Shipper, timeout: float) -> int:
    """Ships what waits now, until `timeout` passes without progress. Returns the events sent."""
    newest, head, deadline, before = spool.newest(), None, 0.0, shipper.delivered
    while (oldest := spool.oldest(queue)) is not None and oldest <= newest:
        if oldest != head:
            head, deadline = oldest, time.monotonic() + timeout
        elif time.monotonic() >= deadline:
            break
        with suppress(ReplayEngineError):  # `step` has stored the error in the spool.
            if shipper.step():
                continue
        time.sleep(_RETRY_PAUSE_S)
    return shipper.delivered - before
