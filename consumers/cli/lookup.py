"""Finds the runs that a command's arguments name."""

from pathlib import Path

from replay_engine.errors import ReplayEngineError, RunNotFoundError
from replay_engine.log import open_log
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings
from replay_engine.store.reader import find_run, select_runs
from replay_engine.store.records import ReadStats


def named_run(settings: Settings, suite: str | None, fragment: str, stats: ReadStats) -> Run:
    """Looks among the recorded runs, or in `suite` if one is given, and then among the attempts."""

    def in_log(*topics: str) -> Run:
        with open_log(settings) as log:
            return find_run(log, topics, fragment, settings.rules, stats)

    if suite is None:
        return in_log(settings.topic, settings.replay_topic)
    try:
        [run] = select_runs(settings, Selection(suite=Path(suite), runs=(fragment,)))
    except RunNotFoundError as not_in_suite:
        # A replay of a suite keeps its attempts in the log, if there is a log.
        try:
            return in_log(settings.replay_topic)
        except ReplayEngineError:
            raise not_in_suite from None
    return run
