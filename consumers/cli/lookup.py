"""Finds the runs that a command's arguments name."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from replay_engine.errors import ReplayEngineError, RunNotFoundError
from replay_engine.log import open_log
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings
from replay_engine.store.reader import find_run, select_runs
from replay_engine.store.records import ReadStats


def named_runs(
    settings: Settings, suite: str | None, fragments: Sequence[str], stats: ReadStats
) -> list[Run]:
    """Looks in the suite if there is one, then among recorded runs, then among candidates'."""
    return [_named(settings, suite, fragment, stats) for fragment in fragments]


def _named(settings: Settings, suite: str | None, fragment: str, stats: ReadStats) -> Run:
    if suite is None:
        return _in_log(settings, fragment, stats)
    try:
        [run] = select_runs(settings, Selection(suite=Path(suite), runs=(fragment,)))
    except RunNotFoundError as not_in_suite:
        # A replay of a suite keeps its candidate runs in the log, if there is a log.
        try:
            with closing(open_log(settings)) as log:
                return find_run(log, settings.replay_topic, fragment, settings.rules, stats)
        except ReplayEngineError:
            raise not_in_suite from None
    return run


def _in_log(settings: Settings, fragment: str, stats: ReadStats) -> Run:
    with closing(open_log(settings)) as log:
        topics = [settings.topic, settings.replay_topic]
        return find_run(log, topics, fragment, settings.rules, stats)
