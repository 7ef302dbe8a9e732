"""`run`: replays a selection once, up to the end that the log had at the start."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache

from replay_engine.consumers.diff import DiffConsumer
from replay_engine.consumers.follower import Follower
from replay_engine.consumers.replay import ReplayConsumer
from replay_engine.consumers.runner import counts, resume, setup
from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.runner.watcher import Watcher
from replay_engine.consumers.signals import Stopping, on_signals
from replay_engine.consumers.workers.pool import Pool
from replay_engine.errors import LogError, UsageError
from replay_engine.log.protocol import Log
from replay_engine.options import ReplayPlan
from replay_engine.replaying.live.budget import Budget
from replay_engine.results.tally import Tally
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.schemas.results import ResultEvent, Summary, Verdict
from replay_engine.store.assembler import Assembler
from replay_engine.store.reader import select_runs
from replay_engine.store.stats import ReadStats

_MAX_UNJUDGED = 256
_POLL_S = 0.05
_READ_BACK_S = 120.0


@dataclass(frozen=True, slots=True)
class Replayed:
    """How a replay ended."""

    plan: ReplayPlan
    tally: Tally
    summary: Summary
    signal: int | None = None
    """What stopped it early. Then the summary was not published."""


def replay_once(
    orders: ReplayCommand, log: Log, pool: Pool, budget: Budget, watcher: Watcher
) -> Replayed:
    settings = orders.settings
    judge = setup.judge_of(orders, budget)
    selection, planned = narrowed(orders, log, pool, watcher)
    check_changes(orders, log, selection)
    plan = setup.make_plan(orders, pool.ready(), planned)
    setup.check_topics(orders, log)

    tally = Tally(plan.replay_id)
    if orders.replay_id is not None:
        for event in resume.earlier_results(log, settings.results_topic, plan):
            if (current := tally.add(event)) and current.verdict.verdict != "unjudged":
                watcher.judged(current)
    watcher.began(plan, tally)

    stats = ReadStats(watcher.unreadable)
    awaited: set[str] = set()
    with (
        closing(select_runs(settings, selection, stats, log)) as selected,
        closing(_own_attempts(orders, log)) as follower,
        on_signals(interactive=orders.interactive) as stopping,
    ):
        replays = ReplayConsumer(log, settings.replay_topic, pool, plan)
        diffs = setup.diff_consumer(orders, log, follower, judge, lambda r: r.id in awaited)
        baselines = (run for run in selected if not tally.settled(run.id))
        for event in _results(baselines, replays, diffs, awaited, stopping):
            if current := tally.add(event):
                watcher.judged(current)

    summary = tally.summary(skipped=stats.skipped, undecodable=stats.undecodable)
    if stopping.requested:
        return Replayed(plan, tally, summary, stopping.signal)
    if not summary.runs:
        why = counts.why_empty(log, settings, selection, stats.undecodable)
        summary = summary.model_copy(update={"notes": (why,)})
        watcher.remark(why)
    log.append(settings.results_topic, [summary])
    return Replayed(plan, tally, summary)


def narrowed(
    orders: ReplayCommand, log: Log | None, pool: Pool, watcher: Watcher
) -> tuple[Selection, int | None]:
    """The selection with the candidate's name filled in, and its size if that is cheap to know."""
    settings, selection = orders.settings, orders.selection

    @cache
    def names() -> Counter[str]:
        return counts.count_by_name(log, settings, selection)

    countable = counts.is_quick(selection) or bool(selection.suite or selection.runs)
    if countable:
        # Now, because the workers are still importing.
        names()
    name = selection.name or pool.ready().name
    if name is None and settings.agent is not None:
        name, countable = counts.only_name(names(), settings.agent), True
    if not countable:
        return replace(selection, name=name), None
    size = names().total() if name is None else names()[name]
    if selection.runs and 0 < size < names().total():
        others = Counter({other: runs for other, runs in names().items() if other != name})
        watcher.remark(f"Left out: runs of {counts.listed(others)}, which are not of {name!r}.")
    limit = size if selection.limit is None else selection.limit
    return replace(selection, name=name), min(size, limit)


def check_changes(orders: ReplayCommand, log: Log | None, selection: Selection) -> None:
    """Refuses changes that are ambiguous or would reach no call, before anything is paid for."""
    options = orders.options
    if options.system_prompt is None and options.only is None:
        return
    from replay_engine.replaying.live import preflight

    with closing(select_runs(orders.settings, selection, ReadStats(lambda _: None), log)) as runs:
        if options.only is None:
            for run in runs:
                preflight.check_run(run, options)
        elif preflight.only_matches_nothing(runs, options):
            raise UsageError(
                f"--only {options.only!r} matches the model or system prompt of no recorded call, "
                "so the change might go untested. Correct it, or drop it."
            )


def _own_attempts(orders: ReplayCommand, log: Log) -> Follower:
    topic = orders.settings.replay_topic
    ends = {partition: span.stop for partition, span in log.spans(topic).items()}
    assembler = Assembler(topic, orders.options.rules, stats=ReadStats(lambda _: None))
    return Follower(log, topic, log.subscribe(topic, ends, None), assembler, dead_letters=False)


def _results(
    baselines: Iterator[Run],
    replays: ReplayConsumer,
    diffs: DiffConsumer,
    awaited: set[str],
    stopping: Stopping,
) -> Iterator[ResultEvent]:
    """Drives both consumers until every attempt has a verdict. `awaited` holds those without."""
    more = True
    progress = time.monotonic()
    while (more or replays.pending or awaited) and not stopping.overdue:
        if stopping.requested:
            more = False
            replays.withdraw()
        while more and not replays.full and len(awaited) < _MAX_UNJUDGED:
            if more := (baseline := next(baselines, None)) is not None:
                replays.submit(baseline)
        for published in replays.step(0 if awaited else _POLL_S):
            awaited.add(published.attempt_id)
            diffs.baselines.remember(published.attempt_id, published.baseline)
        if not awaited or diffs.judging:
            progress = time.monotonic()
        if not awaited:
            continue
        for event in diffs.step(_POLL_S / 10 if replays.pending else _POLL_S):
            if isinstance(event, Verdict):
                awaited.discard(event.attempt_id)
                progress = time.monotonic()
            yield event
        if time.monotonic() - progress > _READ_BACK_S:
            raise LogError(
                f"Candidate runs were written to {diffs.follower.topic!r} but cannot be read "
                "back. Check that the broker is up and that this user may read the topic."
            )
