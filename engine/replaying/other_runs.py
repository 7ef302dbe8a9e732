"""The runs around the one that `replay_run` is given: its history, and its earlier turns."""

import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from replay_engine.errors import UnknownTopicError
from replay_engine.log import is_kafka, open_log
from replay_engine.options import ReplayOptions
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings
from replay_engine.store.history import HistoryIndex
from replay_engine.store.reader import select_runs

_latest_index: dict[Hashable, HistoryIndex] = {}


@dataclass(frozen=True, slots=True)
class OtherRuns:
    """Those of the suite, or else of the log. If there is no log, there are none."""

    settings: Settings
    suite: Path | None

    def __iter__(self) -> Iterator[Run]:
        if self.suite or self._has_log:
            with suppress(UnknownTopicError):
                yield from select_runs(self.settings, Selection(suite=self.suite))

    def history(self, options: ReplayOptions) -> HistoryIndex:
        """The index is kept until the runs or the rules change, so a test suite builds it once."""
        key = (self._version(), options.rules, options.history_by)
        if (index := _latest_index.get(key)) is None:
            _latest_index.clear()
            index = _latest_index[key] = HistoryIndex(options.rules, options.history_by, self)
        return index

    @property
    def _has_log(self) -> bool:
        return is_kafka(self.settings.log) or os.path.exists(self.settings.log)

    def _version(self) -> Hashable:
        with suppress(UnknownTopicError, OSError):
            if self.suite:
                found = self.suite.stat()
                return self.suite.absolute(), found.st_mtime_ns, found.st_size
            if self._has_log:
                with open_log(self.settings) as log:
                    spans = tuple(log.spans(self.settings.topic).items())
                return self.settings.log, self.settings.topic, spans
        return self.suite
