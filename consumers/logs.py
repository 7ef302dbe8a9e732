"""The consumers' logs, on standard error: a line of JSON for each record, or a line of text."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from replay_engine.consumers.text import safe

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={value!r}" for name, value in _fields(record).items())
        return safe(" ".join([super().format(record), *fields]))


@contextmanager
def logging_as(form: str, *, debug: bool = False) -> Iterator[None]:
    """Prints the engine's log records. Never the Kafka client's: at DEBUG it logs passwords."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonFormatter() if form == "json" else _TextFormatter("%(levelname)s %(message)s")
    )
    logger = logging.getLogger("replay_engine")
    before = logger.level, logger.propagate
    # JSON is for a service's log, which wants progress too. Text goes beside a report.
    logger.setLevel(logging.DEBUG if debug else logging.INFO if form == "json" else logging.WARNING)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {k: v for k, v in record.__dict__.items() if k not in _STANDARD and v is not None}
