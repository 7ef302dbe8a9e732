"""Copies the check events inside verdicts and summaries to the topic of checks, for subscribers."""

import logging
from collections.abc import Iterable

from replay_engine.diffing.extras import check_events_of
from replay_engine.log.protocol import Log, UnusableTopicError
from replay_engine.schemas.results import ResultEvent

_log = logging.getLogger(__name__)


class CheckPublisher:
    """If the cluster refuses the topic, it warns once. Reports do not need that topic."""

    def __init__(self, log: Log, topic: str) -> None:
        self._log, self._topic = log, topic
        self._warned = False

    def publish(self, results: Iterable[ResultEvent]) -> None:
        """Call it before the results are appended. It raises `LogError` in an outage."""
        if not (events := [event for result in results for event in check_events_of(result)]):
            return
        try:
            self._log.append(self._topic, events)
        except UnusableTopicError as error:
            if not self._warned:
                _log.warning("check events are not published", extra={"reason": str(error)})
            self._warned = True
