"""The steps that every way of running shares: workers, the plan, and the diff consumer."""

import os
import sys
from collections.abc import Callable

from replay_engine.clock import new_id
from replay_engine.consumers.diff import DiffConsumer
from replay_engine.consumers.follower import Follower
from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.workers.fingerprint import fingerprint
from replay_engine.consumers.workers.messages import Ready, WorkerConfig
from replay_engine.consumers.workers.pool import Pool
from replay_engine.diffing import Judge, prices
from replay_engine.errors import UsageError
from replay_engine.log.protocol import Log, check_topic
from replay_engine.options import ReplayPlan
from replay_engine.replaying.live.budget import Budget
from replay_engine.replaying.sandbox.network import AllowedHost
from replay_engine.runs.run import Run
from replay_engine.targets import check_target

_JUDGE_THREADS = 8


def start_workers(orders: ReplayCommand, budget: Budget) -> Pool:
    """Returns at once. The workers import the candidate while the caller opens the log."""
    settings, layout = orders.settings, orders.layout()
    if settings.agent is None and orders.options.mode != "stepwise":
        raise UsageError(
            "There is no candidate. Give --agent module:function, or set agent in "
            "[tool.replay-engine]. Only --mode stepwise can do without one."
        )
    for flag, target in (("--agent", settings.agent), ("--setup", settings.setup)):
        if target is not None:
            check_target(flag, target)
    for host in orders.options.allow_hosts:
        AllowedHost.parse(host)
    brief = WorkerConfig(
        settings.agent,
        settings.setup,
        orders.options,
        slots=layout.slots,
        timeout=orders.attempt_timeout,
        capped=orders.max_calls is not None,
        break_at=orders.break_at,
        break_on_divergence=orders.break_on_divergence,
        keeps_stdout=orders.interactive and not orders.as_json,
        debug=orders.debug,
        config=orders.config and os.path.abspath(orders.config),
    )
    return Pool(brief, layout.processes, layout.limit, budget)


def make_plan(orders: ReplayCommand, ready: Ready, planned: int | None = None) -> ReplayPlan:
    """Members of a group arrive at the same replay id, and a new candidate at a new one."""
    settings, suite = orders.settings, orders.selection.suite
    digest = fingerprint(settings.agent, settings.setup, ready.code, orders.options)
    return ReplayPlan(
        replay_id=orders.replay_id or (f"{orders.group}-{digest}" if orders.group else new_id()),
        options=orders.options,
        agent=settings.agent,
        setup=settings.setup,
        fingerprint=digest,
        topic=None if suite else settings.topic,
        replay_topic=settings.replay_topic,
        suite=str(suite.absolute()) if suite else None,
        planned=planned,
    )


def check_topics(orders: ReplayCommand, log: Log, *, recorded: bool = True) -> None:
    """Creates the topics that will be written to. Refuses any that would not keep a whole run."""
    settings = orders.settings
    if recorded and orders.selection.suite is None:
        check_topic(settings.topic, log.describe(settings.topic))
    for topic in (settings.replay_topic, settings.results_topic):
        # The first write warns of finite retention, but by then calls have been paid for.
        if not log.create(topic) and (info := log.describe(topic)).compacted:
            check_topic(topic, info)


def judge_of(orders: ReplayCommand, budget: Budget) -> Judge | None:
    if orders.options.judge is None:
        return None
    from replay_engine.replaying.live.judges import load_judge

    sys.path.insert(0, os.getcwd())
    return load_judge(orders.options.judge, budget)


def diff_consumer(
    orders: ReplayCommand,
    log: Log,
    follower: Follower,
    judge: Judge | None,
    wanted: Callable[[Run], bool],
) -> DiffConsumer:
    if orders.options.mode != "offline":
        prices.preload()
    given = orders.workers or orders.concurrency
    return DiffConsumer(
        log,
        orders.settings.results_topic,
        follower,
        wanted=wanted,
        compare=orders.options.compare,
        judge=judge,
        threads=orders.layout().limit if given else _JUDGE_THREADS,
    )
