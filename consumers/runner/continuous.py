"""`consume replay`, `consume diff` and `run --follow`: keep going as runs arrive."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from replay_engine.consumers.diff import DiffConsumer
from replay_engine.consumers.follower import Follower
from replay_engine.consumers.replay import ReplayConsumer
from replay_engine.consumers.runner import counts, resume, setup
from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.runner.feed import Feed
from replay_engine.consumers.signals import Stopping
from replay_engine.consumers.workers.pool import Pool
from replay_engine.errors import LogError
from replay_engine.log.protocol import BadRecord, Log, UnusableTopicError
from replay_engine.replaying.live.budget import CallBudget
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection, start_offsets
from replay_engine.schemas.results import ResultEvent, Verdict
from replay_engine.settings import Settings
from replay_engine.store.assembler import Assembler
from replay_engine.store.stats import ReadStats

_log = logging.getLogger(__name__)

_IDLE_POLL_S = 0.2
_BUSY_POLL_S = 0.01
_RETRY_S = 1.0
_MAX_UNJUDGED = 256
_OTHERS_JUDGE_S = 10.0


def _report(record: BadRecord) -> None:
    where = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    _log.warning("set aside a record that cannot be read", extra=where | {"reason": record.reason})


@dataclass(slots=True)
class ContinuousRunner:
    """One process's share of a continuous replay: either half, or both."""

    orders: ReplayCommand
    log: Log
    budget: CallBudget
    feed: Feed | None = None
    diffs: DiffConsumer | None = None
    stats: ReadStats = field(default_factory=lambda: ReadStats(_report))
    log_errors: int = 0
    out_of_calls: bool = False
    _awaited: dict[str, float] = field(default_factory=dict)
    """When each of this member's attempts without a verdict was published."""

    def join_replays(self, stack: ExitStack, pool: Pool) -> Feed:
        """Subscribes to the recorded runs."""
        orders, log, settings = self.orders, self.log, self.orders.settings
        if settings.topic == Settings().topic:
            # A consumer may start before the first agent does. Any other name could be a typo.
            log.create(settings.topic)
        held = log.spans(settings.topic)
        start = start_offsets(orders.selection.from_offset, held, settings.topic)
        name = orders.selection.name or pool.ready().name
        if name is None and settings.agent is not None:
            names = counts.count_by_name(log, settings, Selection())
            name = counts.only_name(names, settings.agent)
        plan = setup.make_plan(orders, pool.ready())
        setup.check_topics(orders, log)
        settled = resume.Settled(log, settings.results_topic, plan)
        if orders.replay_id is not None:
            resume.check_attempts(log, settings.replay_topic, plan)
            settled.refresh(whole=True)
        selection = replace(orders.selection, name=name)
        follower = self._follow(stack, settings.topic, start, orders.group, selection)
        replays = ReplayConsumer(log, settings.replay_topic, pool, plan)
        self.feed = Feed(follower, replays, settled, name, selection.limit)
        _log.info(
            "replaying",
            extra={"replay_id": plan.replay_id, "group": orders.group, "agent": plan.agent},
        )
        return self.feed

    def join_diffs(
        self,
        stack: ExitStack,
        from_offset: str | None,
        group: str | None,
        wanted: Callable[[str], bool],
    ) -> None:
        """Subscribes to the candidate's runs of those replays whose id is `wanted`."""
        orders, log, topic = self.orders, self.log, self.orders.settings.replay_topic

        def is_wanted(run: Run) -> bool:
            return wanted(run.started.replay_id or "" if run.started else "")

        judge = setup.judge_of(orders, self.budget)
        setup.check_topics(orders, log, recorded=False)
        start = start_offsets(from_offset, log.spans(topic), topic)
        follower = self._follow(stack, topic, start, group, Selection(name=orders.selection.name))
        self.diffs = setup.diff_consumer(orders, log, follower, judge, is_wanted)
        _log.info("diffing", extra={"topic": topic, "group": group})

    def work(self, stopping: Stopping, published: Callable[[ResultEvent], object]) -> None:
        """Returns when told to stop, or at `--limit` or `--max-calls`. Waits out a log's outage."""
        retry = 0.0
        while not stopping.overdue:
            limit = self.budget.limit
            self.out_of_calls = limit is not None and self.budget.used >= max(limit, 1)
            ending = stopping.requested or self.out_of_calls
            if ending and self.feed:
                self.feed.stop()
            if self._is_over(ending):
                return
            try:
                if time.monotonic() < retry:
                    self._keep_membership()
                    continue
                for event in self._step(ending, failing=retry > 0):
                    published(event)
                retry = 0.0
            except UnusableTopicError:
                raise
            except LogError as error:
                self.log_errors += 1
                if time.monotonic() < retry:
                    time.sleep(_IDLE_POLL_S)
                    continue
                _log.warning("the log failed; trying again", extra={"error": str(error)})
                retry = time.monotonic() + _RETRY_S

    @property
    def followers(self) -> list[Follower]:
        return [half.follower for half in (self.feed, self.diffs) if half]

    def _keep_membership(self) -> None:
        for follower in self.followers:
            follower.poll(_IDLE_POLL_S, paused=True)

    def _is_over(self, ending: bool) -> bool:
        judging = self.diffs is not None and self.diffs.judging > 0
        if self.feed is None:
            return ending and not judging
        return self.feed.finished and not self._awaited and not judging

    def _step(self, ending: bool, *, failing: bool) -> list[ResultEvent]:
        feed, diffs = self.feed, self.diffs
        busy = self._awaited or (feed and feed.replays.pending) or (diffs and diffs.judging)
        # The waiting is done inside `poll`, where a group can rebalance.
        timeout = _BUSY_POLL_S if busy else _IDLE_POLL_S / len(self.followers)
        if feed:
            # Attempts that the log does not take would pile up in memory, each one paid for.
            held_back = failing or len(self._awaited) >= _MAX_UNJUDGED
            for attempt in feed.step(timeout, held_back=held_back):
                if diffs:
                    self._awaited[attempt.attempt_id] = time.monotonic()
                    diffs.baselines.remember(attempt.attempt_id, attempt.baseline)
        if diffs is None:
            return []
        events = diffs.step(timeout, paused=ending and feed is None)
        for event in events:
            if isinstance(event, Verdict):
                self._awaited.pop(event.attempt_id, None)
        if self.orders.group is not None:
            self._leave_to_others()
        return events

    def _leave_to_others(self) -> None:
        """In a group, any member may be the one that judges an attempt."""
        if self.diffs is None:
            return
        if not self.diffs.follower.runs:
            while len(self._awaited) >= _MAX_UNJUDGED:
                del self._awaited[next(iter(self._awaited))]
        horizon = time.monotonic() - _OTHERS_JUDGE_S
        self._awaited = {key: since for key, since in self._awaited.items() if since > horizon}

    def _follow(
        self,
        stack: ExitStack,
        topic: str,
        start: dict[int, int],
        group: str | None,
        selection: Selection,
    ) -> Follower:
        assembler = Assembler(
            topic,
            self.orders.options.rules,
            selection,
            self.stats if topic == self.orders.settings.topic else ReadStats(_report),
            find=lambda run_id: self.log.find(topic, run_id),
            idle_us=round(self.orders.idle * 1e6),
        )
        follower = Follower(self.log, topic, self.log.subscribe(topic, start, group), assembler)
        stack.enter_context(closing(follower))
        return follower
