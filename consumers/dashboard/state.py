"""The dashboard's state, and the look-ups that its pages and its API share."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from replay_engine.consumers.command_lines import reproduce_command
from replay_engine.consumers.dashboard import NotFoundError
from replay_engine.consumers.dashboard.indexer import LogConnection, TopicIndexer
from replay_engine.consumers.dashboard.indexes import ResultsIndex, RunIndex, RunListing
from replay_engine.consumers.pages.render import ListPage
from replay_engine.consumers.pages.views import AttemptDetails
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
        self.connection = LogConnection(settings)
        self.results_index = ResultsIndex()
        self.run_index = RunIndex()
        self._stop = threading.Event()
        indexer = partial(TopicIndexer, self.connection, stop=self._stop)
        self.results = indexer(settings.results_topic, self.results_index)
        self.traces = indexer(settings.topic, self.run_index)
        self._latest_attempt: AttemptDetails | None = None
        self.closing = False
        """Tells the event streams to end, since they never would by themselves."""

    def start(self) -> None:
        self.results.thread.start()
        self.traces.thread.start()

    def stop(self) -> None:
        self.closing = True
        self._stop.set()
        self.results.thread.join(5)
        self.traces.thread.join(5)
        self.connection.close()

    @contextmanager
    def replay(self, replay_id: str) -> Iterator[ReplayIndex]:
        """Yields the replay with the lock held, so that it does not change during the block."""
        with self.results.lock:
            yield self.results_index.replay(replay_id)

    def current_verdict(self, replay_id: str, run_id: str) -> CurrentVerdict:
        with self.replay(replay_id) as replay:
            if run_id not in replay.offsets:
                raise NotFoundError(f"The replay {replay_id!r} has no verdict on {run_id!r}.")
            row, offsets = replay.tally.rows[run_id], replay.offsets[run_id]
        return read_current_verdict(self.connection.log(), self.results.topic, row, offsets)

    def attempt(self, replay_id: str, run_id: str) -> AttemptDetails:
        """Reads a verdict and its runs. The latest is cached, since unfolding rows asks again."""
        current, latest = self.current_verdict(replay_id, run_id), self._latest_attempt
        if latest and latest.current == current and latest.rows:
            return latest
        replay_runs = self._replay_runs(replay_id)
        self._latest_attempt = attempt = AttemptDetails(
            current,
            replay_runs.baseline(run_id),
            replay_runs.candidate(current.verdict.attempt_id),
            reproduce_command(replay_runs.plan, run_id, self.settings),
        )
        return attempt

    def run(self, run_id: str, replay_id: str | None) -> Run:
        """A recorded run, or either run of one of this replay's attempts."""
        if replay_id is not None:
            runs = self._replay_runs(replay_id)
            if isinstance(baseline := runs.baseline(run_id), Run):
                return baseline
            if candidate := runs.candidate(run_id):
                return candidate
            raise RunNotFoundError(f"The run {run_id!r} is not where its replay left it.")
        topics = (self.settings.topic, self.settings.replay_topic)
        return find_run(self.connection.log(), topics, run_id, self.settings.rules)

    def select(self, selection: Selection) -> list[RunListing]:
        with self.traces.lock:
            return self.run_index.select(selection)

    def search_inside(
        self, selection: Selection, offset: int, limit: int
    ) -> tuple[Sequence[RunListing], ListPage[RunListing]]:
        """Reads whole runs for a bounded time. Returns the matches, and the runs that it read."""
        runs = self.select(replace(selection, text=None))
        containing = Selection(text=selection.text)
        replay_runs = ReplayRuns(self.connection.log(), self.settings, ReplayPlan(replay_id=""))
        deadline = time.monotonic() + _SEARCH_S
        matches: list[RunListing] = []
        read: list[RunListing] = []
        for listed in runs[offset:]:
            read.append(listed)
            if isinstance(run := replay_runs.baseline(listed.id), Run) and containing.matches(run):
                matches.append(listed)
            if len(matches) == limit or time.monotonic() > deadline:
                break
        return matches, ListPage(read, offset, limit, len(runs))

    def has_topic(self, topic: str) -> bool:
        try:
            self.connection.log().spans(topic)
        except UnknownTopicError:
            return False
        return True

    def _replay_runs(self, replay_id: str) -> ReplayRuns:
        with self.replay(replay_id) as replay:
            plan = replay.plan
        return ReplayRuns(self.connection.log(), self.settings, plan)
