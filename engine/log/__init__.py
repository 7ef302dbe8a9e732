"""The event log: SQLite or Kafka behind one protocol. Each back end is imported when opened."""

from contextlib import closing
from typing import TYPE_CHECKING

from replay_engine.errors import UsageError
from replay_engine.log.destination import Destination, is_kafka
from replay_engine.log.protocol import check_topic
from replay_engine.log.spool.status import SpoolStatus
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.log.protocol import Log, Outbox

__all__ = [
    "SpoolStatus",
    "check_topic",
    "is_kafka",
    "open_log",
    "open_outbox",
    "ship",
    "spool_status",
]


def open_log(settings: Settings, *, create: bool = False) -> "Log":
    """The log that the settings name. A missing file is an error, unless `create`."""
    if is_kafka(settings.log):
        from replay_engine.log.kafka.log import KafkaLog

        return KafkaLog(Destination.of(settings), (settings.replay_topic, settings.results_topic))
    from replay_engine.log.sqlite.embedded import EmbeddedLog

    return EmbeddedLog(_file(settings), create=create)


def open_outbox(settings: Settings) -> "Outbox":
    """Where a recorder puts its events: the embedded log itself, or a spool in front of Kafka."""
    if is_kafka(settings.log):
        from replay_engine.log.spool.outbox import SpoolOutbox

        return SpoolOutbox(settings)
    from replay_engine.log.sqlite.embedded import EmbeddedOutbox

    return EmbeddedOutbox(_file(settings))


def ship(settings: Settings, timeout: float) -> SpoolStatus:
    """Delivers the spool, each event to the cluster that it was recorded for.

    Returns what is left. It gives up on a cluster after `timeout` seconds without progress.
    What was set aside gets another try.
    """
    from replay_engine.log.spool.shipper import ship_in_rounds

    with closing(ship_in_rounds(settings, timeout)) as rounds:
        return next(rounds)


def spool_status(settings: Settings) -> SpoolStatus:
    """What waits in the spool. Reads only the local disk, and creates nothing."""
    from replay_engine.log.spool.queue import read_status

    return read_status(settings)


def _file(settings: Settings) -> str:
    if settings.log == "off":
        raise UsageError('The log is "off". Name a file or kafka://HOST:PORT with --log.')
    if "://" in settings.log:
        scheme = settings.log.partition("://")[0]
        raise UsageError(f"A log cannot be {scheme}://. Give a file's path or kafka://HOST:PORT.")
    return settings.log
