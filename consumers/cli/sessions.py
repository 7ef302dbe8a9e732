"""What `run` and `consume` do once their flags are read: open, drive, show, and close."""

import logging
import shlex
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import common
from replay_engine.consumers.logs import logging_as
from replay_engine.consumers.runner import bounded, counts, setup
from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.runner.continuous import ContinuousRunner
from replay_engine.consumers.signals import on_signals
from replay_engine.consumers.terminal.progress import watching
from replay_engine.errors import UsageError
from replay_engine.log import open_log
from replay_engine.log.protocol import Log
from replay_engine.replaying.live.budget import CallBudget
from replay_engine.results.reader import read_verdicts
from replay_engine.results.tally import Tally, exit_code
from replay_engine.schemas import codec
from replay_engine.schemas.results import ResultEvent
from replay_engine.settings import Settings
from replay_engine.store.reader import select_runs

_log = logging.getLogger(__name__)

Files = Mapping[str, Path | None]
"""Where each kind of report goes."""


def once(orders: ReplayCommand, files: Files) -> int:
    """`run`."""
    _check_files(files)
    budget = CallBudget(orders.max_calls)
    with ExitStack() as stack:
        stack.enter_context(logging_as("text", _level(orders, logging.WARNING)))
        pool = stack.enter_context(setup.start_workers(orders, budget))
        if temporary := _needs_no_log(orders):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="replay-engine-"))
            orders = replace(orders, settings=replace(orders.settings, log=f"{folder}/log.db"))
        log = stack.enter_context(open_log(orders.settings, create=bool(orders.selection.suite)))
        with watching(orders, kept=not temporary) as view:
            replayed = bounded.replay_once(orders, log, pool, budget, view)
        if replayed.signal is not None:
            judged = common.counted(replayed.summary.runs, "run")
            resume = f" To go on, add --replay-id {shlex.quote(replayed.plan.replay_id)}"
            common.warn(f"Stopped after {judged}." + ("" if temporary else resume))
            return 128 + replayed.signal
        _write_files(files, log, orders.settings, replayed.plan.replay_id)
        view.ended(replayed.summary)
        return exit_code(replayed.summary)


def estimate(orders: ReplayCommand) -> int:
    """`run --dry-run`. It imports the candidate, to learn its name, and calls nothing."""
    from replay_engine.replaying.live import preflight

    loading = replace(orders, workers=1, settings=replace(orders.settings, setup=None))
    settings, stats = orders.settings, common.reporting()
    with ExitStack() as stack:
        pool = stack.enter_context(setup.start_workers(loading, CallBudget(0)))
        log = None if orders.selection.suite else stack.enter_context(open_log(settings))
        view = stack.enter_context(watching(orders))
        selection, _ = bounded.narrowed(orders, log, pool, view)
        bounded.check_changes(orders, log, selection)
        pool.ready()
        judged = _judged(log, orders)
        runs = select_runs(settings, selection, stats, log)
        expected = preflight.estimate((run for run in runs if run.id not in judged), orders.options)
        if not (expected.runs or judged):
            common.warn(counts.why_empty(log, settings, selection))
    if orders.as_json:
        common.print_json({"kind": "estimate", **asdict(expected)})
    else:
        click.echo(expected.sentence())
    return common.exit_code(stats) if expected.runs or judged else exits.NO_ANSWER


def _judged(log: Log | None, orders: ReplayCommand) -> set[str]:
    """The runs that resuming the named replay would skip."""
    if log is None or orders.replay_id is None:
        return set()
    verdicts = read_verdicts(log, orders.settings.results_topic, orders.replay_id)
    return {verdict.run_id for verdict in verdicts if verdict.verdict != "unjudged"}


def follow(orders: ReplayCommand, files: Files, host: str, port: int | None) -> int:
    """`run --follow`."""
    _check_files(files)
    with ExitStack() as stack:
        stack.enter_context(logging_as("text", _level(orders, logging.WARNING)))
        member = _replaying_member(stack, orders, host, port)
        assert member.feed is not None
        plan, group = member.feed.replays.plan, orders.group

        def wanted(replay_id: str) -> bool:
            # The group's earlier candidates may have left attempts that nobody has judged.
            return replay_id == plan.replay_id or replay_id.rpartition("-")[0] == group

        member.join_diffs(stack, None if group else "latest", group and f"{group}.diff", wanted)
        tally = Tally(plan.replay_id)
        with watching(orders, following=True) as view, on_signals() as stopping:
            view.began(plan, tally)

            def show(event: ResultEvent) -> None:
                if event.replay_id == plan.replay_id and (current := tally.add(event)):
                    view.judged(current)

            member.work(stopping, show)
        stats = member.stats
        summary = tally.summary(skipped=stats.skipped, undecodable=stats.undecodable)
        # Only a replay that ends has a summary, and one member cannot speak for its group.
        if ended := not stopping.requested and group is None:
            member.log.append(orders.settings.results_topic, [summary])
        if summary.runs:
            _write_files(files, member.log, orders.settings, plan.replay_id)
        if ended or (summary.runs and not orders.as_json):
            view.ended(summary)
        code = exits.OK if stopping.requested else exit_code(summary)
        return exits.worst(code, _stopped(member))


def consume_replays(orders: ReplayCommand, host: str, port: int | None) -> int:
    with ExitStack() as stack:
        stack.enter_context(logging_as("json", _level(orders, logging.INFO)))
        return _consume(_replaying_member(stack, orders, host, port), lambda _: None)


def consume_diffs(orders: ReplayCommand, host: str, port: int | None) -> int:
    def show(event: ResultEvent) -> None:
        if orders.as_json:
            common.print_json(codec.to_record(event))
        if event.kind == "verdict":
            fields = ("replay_id", "run_id", "attempt_id", "verdict", "reason")
            _log.info("verdict", extra={name: getattr(event, name) for name in fields})

    with ExitStack() as stack:
        stack.enter_context(logging_as("json", _level(orders, logging.INFO)))
        member = _member(stack, orders, CallBudget(orders.max_calls), host, port)
        member.join_diffs(
            stack,
            orders.selection.from_offset,
            orders.group,
            lambda replay_id: orders.replay_id in (None, replay_id),
        )
        return _consume(member, show)


def _consume(member: ContinuousRunner, show: Callable[[ResultEvent], None]) -> int:
    with on_signals() as stopping:
        member.work(stopping, show)
    return _stopped(member)


def _stopped(member: ContinuousRunner) -> int:
    if member.out_of_calls:
        _log.error("stopped: --max-calls is used up", extra={"max_calls": member.budget.limit})
        return exits.NO_ANSWER
    _log.info("stopped")
    return exits.OK


def _replaying_member(
    stack: ExitStack, orders: ReplayCommand, host: str, port: int | None
) -> ContinuousRunner:
    if orders.selection.suite or orders.selection.runs:
        flag = "--suite" if orders.selection.suite else "--run"
        raise UsageError(f"No more runs can arrive in {flag}. Use `run` without --follow.")
    budget = CallBudget(orders.max_calls)
    pool = stack.enter_context(setup.start_workers(orders, budget))
    member = _member(stack, orders, budget, host, port)
    member.join_replays(stack, pool)
    return member


def _member(
    stack: ExitStack, orders: ReplayCommand, budget: CallBudget, host: str, port: int | None
) -> ContinuousRunner:
    log = stack.enter_context(closing(open_log(orders.settings, create=True)))
    member = ContinuousRunner(orders, log, budget)
    if port is not None:
        from replay_engine.consumers import metrics

        stack.enter_context(metrics.serving(metrics.MemberCollector(member), host, port))
    return member


def _needs_no_log(orders: ReplayCommand) -> bool:
    """A suite leaves no log behind, unless there is one or its results are worth keeping."""
    settings = orders.settings
    if orders.selection.suite is None:
        return False
    unnamed = settings.log.endswith(Settings().log) and not Path(settings.log).exists()
    fleeting = orders.options.mode == "offline" and orders.replay_id is None
    return settings.log == "off" or (unnamed and fleeting)


def _level(orders: ReplayCommand, usual: int) -> int:
    return logging.DEBUG if orders.debug else usual


def _check_files(files: Files) -> None:
    if any(files.values()):
        from replay_engine.consumers import reports

        reports.check_paths(**files)


def _write_files(files: Files, log: Log, settings: Settings, replay_id: str) -> None:
    if any(files.values()):
        from replay_engine.consumers import reports

        reports.write_reports(log, settings, replay_id, **files)
