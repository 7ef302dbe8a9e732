"""What a reading had to leave out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from replay_engine.log.protocol import BadRecord

_LISTED = 20


def _log_it(record: "BadRecord") -> None:
    logging.getLogger("replay_engine").warning("Skipped a record that cannot be read: %s", record)


@dataclass(slots=True)
class ReadStats:
    """Counts what a reader had to leave out. The caller passes it in, and reads it afterwards."""

    report: Callable[["BadRecord"], object] = _log_it
    skipped: int = 0
    """Runs that lie only partly in the range read."""
    undecodable: int = 0

    @classmethod
    def quiet(cls) -> Self:
        """Counts without reporting, for records that another reading reports."""
        return cls(lambda _: None)

    def bad(self, record: "BadRecord") -> None:
        """Counts every record. Reports the first few, then the 100th, the 1,000th and so on."""
        self.undecodable = count = self.undecodable + 1
        if count < _LISTED:
            self.report(record)
        elif count == _LISTED or str(count).rstrip("0") == "1":
            note = f"That makes {count:,}; from here on only a few are listed"
            self.report(replace(record, reason=f"{record.reason.rstrip('.')}. {note}."))
