"""All that the server knows, and the look-ups that its pages and its API share."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from replay_engine.consumers.command_lines import reproduce_command
from replay_engine.consumers.dashboard.board import Board, NotFoundError
from replay_engine.consumers.dashboard.catalogue import Catalogue, Listed
from replay_engine.consumers.dashboard.following import Connection, Follower
from replay_engine.consumers.pages.paging import Page
from replay_engine.consumers.pages.views import Attempt
from replay_engine.errors import RunNotFoundError, UnknownTopicError
from replay_engine.options import ReplayPlan
from replay_engine.results.index import ReplayIndex, read_current_verdict
from replay_engine.results.tally import CurrentVerdict
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings
from replay_engine.store.baselines import ReplayRuns
from replay_engine.store.reader import find_run

_SEARCH_S = 2.0


class Dashboard:
    """Follows the results topic and the traces topic from `start` until `stop`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.connection = Connection(settings)
        self.board = Board()
        self.catalogue = Catalogue()
        self.results = Follower(self.connection, settings.results_topic, self.board)
        self.traces = Follower(self.connection, settings.topic, self.catalogue)
        self._latest_attempt: Attempt | None = None
        self.closing = False
        """Tells the event streams to end, since they never would by themselves."""

    def start(self) -> None:
        self.results.start()
        self.traces.start()

    def stop(self) -> None:
        self.closing = True
        for follower in (self.results, self.traces):
            follower.stop()
        for follower in (self.results, self.traces):
            follower.join(5)
        self.connection.close()

    @contextmanager
    def replay(self, replay_id: str) -> Iterator[ReplayIndex]:
        """The replay, which stays still until the block ends."""
        with self.results.lock:
            yield self.board.replay(replay_id)

    def current_verdict(self, replay_id: str, run_id: str) -> CurrentVerdict:
        with self.replay(replay_id) as replay:
            if run_id not in replay.offsets:
                raise NotFoundError(f"The replay {replay_id!r} has no verdict on {run_id!r}.")
            row, offsets = replay.tally.rows[run_id], replay.offsets[run_id]
        return read_current_verdict(self.connection.log(), self.results.topic, row, offsets)

    def attempt(self, replay_id: str, run_id: str) -> Attempt:
        """The latest is kept, since opening each of its folds asks for it again."""
        current, latest = self.current_verdict(replay_id, run_id), self._latest_attempt
        if latest and latest.current == current and latest.rows:
            return latest
        sources = self._sources(replay_id)
        self._latest_attempt = attempt = Attempt(
            current,
            sources.baseline(run_id),
            sources.candidate(current.verdict.attempt_id),
            reproduce_command(sources.plan, run_id, self.settings),
        )
        return attempt

    def run(self, run_id: str, replay_id: str | None) -> Run:
        """A recorded run, or either run of one of this replay's attempts."""
        if replay_id is not None:
            runs = self._sources(replay_id)
            if isinstance(baseline := runs.baseline(run_id), Run):
                return baseline
            if candidate := runs.candidate(run_id):
                return candidate
            raise RunNotFoundError(f"The run {run_id!r} is not where its replay left it.")
        topics = (self.settings.topic, self.settings.replay_topic)
        return find_run(self.connection.log(), topics, run_id, self.settings.rules)

    def select(self, selection: Selection) -> list[Listed]:
        with self.traces.lock:
            return self.catalogue.select(selection)

    def search_inside(
        self, selection: Selection, offset: int, limit: int
    ) -> tuple[Sequence[Listed], Page[Listed]]:
        """Reads whole runs for a bounded time. Returns the matches, and the runs that it read."""
        runs = self.select(replace(selection, text=None))
        holding = Selection(text=selection.text)
        sources = ReplayRuns(self.connection.log(), self.settings, ReplayPlan(replay_id=""))
        deadline = time.monotonic() + _SEARCH_S
        matches: list[Listed] = []
        read: list[Listed] = []
        for listed in runs[offset:]:
            read.append(listed)
            if isinstance(run := sources.baseline(listed.id), Run) and holding.matches(run):
                matches.append(listed)
            if len(matches) == limit or time.monotonic() > deadline:
                break
        return matches, Page(read, offset, limit, len(runs))

    def has_topic(self, topic: str) -> bool:
        try:
            self.connection.log().spans(topic)
        except UnknownTopicError:
            return False
        return True

    def _sources(self, replay_id: str) -> ReplayRuns:
        with self.replay(replay_id) as replay:
            plan = replay.plan
        return ReplayRuns(self.connection.log(), self.settings, plan)
