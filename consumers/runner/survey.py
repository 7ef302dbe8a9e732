"""Looks at the selected runs before any is replayed: their agent, their number and their cost."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.workers.pool import WorkerPool
from replay_engine.errors import UsageError
from replay_engine.log import open_log
from replay_engine.log.protocol import Entry, Log
from replay_engine.replaying.live.budget import CallBudget
from replay_engine.results.reader import read_verdicts
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection, start_offsets
from replay_engine.schemas.trace import RunStarted
from replay_engine.settings import Settings
from replay_engine.store.conversations import SelectedConversations
from replay_engine.store.reader import select_runs
from replay_engine.store.records import ReadStats

if TYPE_CHECKING:
    from replay_engine.replaying.live.preflight import Estimate

_SHOWN_NAMES = 8


def resolve_selection(
    command: ReplayCommand, log: Log | None, pool: WorkerPool, remark: Callable[[str], None]
) -> tuple[Selection, int | None]:
    """Returns the selection with the candidate's name filled in, and its size if cheap to know.

    Raises `UsageError`, before anything is paid for, for a change that does not fit these runs.
    """
    settings, selection = command.settings, command.selection

    @cache
    def names() -> Counter[str]:
        return count_by_name(log, settings, selection)

    countable = _quick_to_count(selection) or bool(selection.suite or selection.runs)
    if countable:
        names()  # Counted now, while the workers are still importing.
    name, size = selection.name or pool.ready().name, None
    if name is None and settings.agent is not None:
        name, countable = only_name(names(), settings.agent), True
    if countable:
        size = names().total() if name is None else names()[name]
        if selection.runs and 0 < size < names().total():
            others = Counter({other: runs for other, runs in names().items() if other != name})
            remark(f"Left out: runs of {_listed(others)}, which are not of {name!r}.")
        size = size if selection.limit is None else min(size, selection.limit)
    named = replace(selection, name=name)
    _check_changes(command, log, named)
    return named, size


def _check_changes(command: ReplayCommand, log: Log | None, selection: Selection) -> None:
    """Refuses a `--system-prompt` that is ambiguous, and an `--only` that matches no call."""
    options = command.options
    if options.system_prompt is None and options.only is None:
        return
    from replay_engine.replaying.live import preflight

    with closing(select_runs(command.settings, selection, ReadStats.quiet(), log)) as runs:
        if options.only is None:
            for run in runs:
                preflight.check_run(run, options)
        elif preflight.only_matches_nothing(runs, options):
            raise UsageError(
                f"--only {options.only!r} matches the model or system prompt of no recorded call, "
                "so the change might go untested. Correct it, or drop it."
            )


def estimate_replay(
    command: ReplayCommand, stats: ReadStats, remark: Callable[[str], None]
) -> tuple["Estimate", bool]:
    """Returns what the replay would cost, and whether it selects any run, judged already or not.

    It imports the candidate to learn its name, and calls nothing.
    """
    from replay_engine.replaying.live import preflight

    settings = command.settings
    import_only = replace(command, workers=1, settings=replace(settings, setup=None))
    import_only.check_candidate()
    with ExitStack() as stack:
        log = None if command.selection.suite else stack.enter_context(open_log(settings))
        pool = stack.enter_context(import_only.start_workers(CallBudget(0), log))
        selection, _ = resolve_selection(command, log, pool, remark)
        pool.ready()
        judged = set()  # The runs that resuming would skip.
        if log is not None and command.replay_id is not None:
            verdicts = read_verdicts(log, settings.results_topic, command.replay_id)
            judged = {verdict.run_id for verdict in verdicts if verdict.verdict != "unjudged"}
        selected: Iterable[Run] = select_runs(settings, selection, stats, log)
        if command.options.conversations:
            selected = chain.from_iterable(
                SelectedConversations.of(settings, selection, log).read(stats)
            )
        runs = (run for run in selected if run.id not in judged)
        estimate = preflight.estimate(runs, command.options)
        if not (selects_runs := bool(estimate.runs or judged)):
            remark(why_empty(log, settings, selection))
    return estimate, selects_runs


def count_by_name(log: Log | None, settings: Settings, selection: Selection) -> Counter[str]:
    """Counts the selected runs of each agent, ignoring the selection's own name and limit."""
    selection = replace(selection, name=None, limit=None)
    if log is None or not _quick_to_count(selection):
        runs = select_runs(settings, selection, ReadStats.quiet(), log)
        return Counter(run.name for run in runs if run.name)
    held = log.spans(settings.topic)
    starts = start_offsets(selection.from_offset, held, settings.topic)
    spans = {partition: range(starts[partition], span.stop) for partition, span in held.items()}
    records = log.read(settings.topic, spans, kinds=("run_started",))
    events = (record.event for record in records if isinstance(record, Entry))
    return Counter(event.name for event in events if isinstance(event, RunStarted))


def _quick_to_count(selection: Selection) -> bool:
    """Whether the first event of each run is enough to count the selection."""
    return selection == Selection(name=selection.name, from_offset=selection.from_offset)


def only_name(names: Counter[str], agent: str) -> str | None:
    """The agent that a wrapper with no name of its own replays. Raises if there are several."""
    if len(names) > 1:
        raise UsageError(
            f"{agent} is not itself an @agent, and the selection holds runs of {_listed(names)}. "
            "Say which it replays with --name."
        )
    return next(iter(names), None)


def why_empty(
    log: Log | None, settings: Settings, selection: Selection, undecodable: int = 0
) -> str:
    """Says which condition left no run."""
    where = str(selection.suite) if selection.suite else f"the topic {settings.topic!r}"
    if selection.limit == 0:
        return "--limit 0 selects no run."
    others = count_by_name(log, settings, selection)
    if others and selection.name is not None and selection.name not in others:
        return (
            f"No selected run in {where} is of the agent {selection.name!r}. "
            f"There are runs of {_listed(others)}: choose with --name."
        )
    if held := count_by_name(log, settings, Selection(suite=selection.suite)):
        return (
            f"No whole run in {where} meets the selection. It holds runs of {_listed(held)}. "
            "`replay-engine list` takes the same flags."
        )
    if undecodable:
        return (
            f"There is no run in {where} that can be read. Check that it is the one that was "
            "recorded to, and upgrade replay-engine if a newer version wrote it."
        )
    return f"There is no run in {where}. Decorate the agent with @agent and call it once."


def _listed(names: Counter[str]) -> str:
    shown = [f"{name!r} ({runs:,})" for name, runs in names.most_common(_SHOWN_NAMES)]
    return ", ".join(shown) + (" and others" if len(names) > len(shown) else "")
