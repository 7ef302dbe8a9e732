"""Finds a one-off fetch among the recorded runs, for a replay whose own baseline lacks it."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from replay_engine.calls import Fetched
from replay_engine.errors import ReplayEngineError
from replay_engine.log import open_log
from replay_engine.log.protocol import Log
from replay_engine.runs.details import RunDetails
from replay_engine.schemas.trace import RunEnded
from replay_engine.settings import Settings
from replay_engine.store.records import ReadStats, trace_events
from replay_engine.store.suite import read_suite

_SEARCHED_EVENTS = 5_000
"""How far back from the end of each partition a search goes."""


def find_fetch(
    settings: Settings, suite: Path | None, key: str, held_by: str | None
) -> Fetched | None:
    """The answer from the suite, or else from the log. `None` if neither has it or can be read."""
    with suppress(ReplayEngineError):
        for run in read_suite(suite) if suite else ():
            if (fetched := run.typed_details.fetched.get(key)) and fetched.result:
                return fetched
        with closing(open_log(settings)) as log:
            return _in_log(log, settings.topic, key, held_by)
    return None


def _in_log(log: Log, topic: str, key: str, held_by: str | None) -> Fetched | None:
    if held_by is None:
        spans = {p: span[-_SEARCHED_EVENTS:] for p, span in log.spans(topic).items()}
        records = log.read(topic, spans, kinds=("run_ended",))
    else:
        records = iter(log.find(topic, held_by))
    found = list(_fetches(trace_events(topic, records, ReadStats.quiet()), key))
    if found and not found[-1].result and held_by is None:
        return _in_log(log, topic, key, found[-1].held_by or "")
    return found[-1] if found else None


def _fetches(events: Iterator[object], key: str) -> Iterator[Fetched]:
    for event in events:
        if isinstance(event, RunEnded) and '"fetched"' in (event.details or ""):
            if fetched := RunDetails.parse(event.details).fetched.get(key):
                yield fetched
