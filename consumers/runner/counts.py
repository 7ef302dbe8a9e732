"""Counts the selected runs before a replay: to pick their name, and to show progress."""

from collections import Counter
from dataclasses import replace

from replay_engine.errors import UsageError
from replay_engine.log.protocol import Entry, Log
from replay_engine.runs.selection import Selection, start_offsets
from replay_engine.schemas.trace import RunStarted
from replay_engine.settings import Settings
from replay_engine.store.reader import select_runs
from replay_engine.store.stats import ReadStats

_SHOWN_NAMES = 8


def count_by_name(log: Log | None, settings: Settings, selection: Selection) -> Counter[str]:
    """The selected runs of each agent, whatever the selection's own name and limit."""
    selection = replace(selection, name=None, limit=None)
    if log is None or not is_quick(selection):
        runs = select_runs(settings, selection, ReadStats(lambda _: None), log)
        return Counter(run.name for run in runs if run.name)
    held = log.spans(settings.topic)
    starts = start_offsets(selection.from_offset, held, settings.topic)
    spans = {partition: range(starts[partition], span.stop) for partition, span in held.items()}
    records = log.read(settings.topic, spans, kinds=("run_started",))
    events = (record.event for record in records if isinstance(record, Entry))
    return Counter(event.name for event in events if isinstance(event, RunStarted))


def is_quick(selection: Selection) -> bool:
    """Whether the first event of each run is enough to count the selection."""
    return selection == Selection(name=selection.name, from_offset=selection.from_offset)


def only_name(names: Counter[str], agent: str) -> str | None:
    """The name of the runs that a wrapper replays, if there are any runs."""
    if len(names) > 1:
        raise UsageError(
            f"{agent} is not itself an @agent, and the selection holds runs of {listed(names)}. "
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
            f"There are runs of {listed(others)}: choose with --name."
        )
    if held := count_by_name(log, settings, Selection(suite=selection.suite)):
        return (
            f"No whole run in {where} meets the selection. It holds runs of {listed(held)}. "
            "`replay-engine list` takes the same flags."
        )
    if undecodable:
        return (
            f"There is no run in {where} that can be read. Check that it is the one that was "
            "recorded to, and upgrade replay-engine if a newer version wrote it."
        )
    return f"There is no run in {where}. Decorate the agent with @agent and call it once."


def listed(names: Counter[str]) -> str:
    shown = [f"{name!r} ({runs:,})" for name, runs in names.most_common(_SHOWN_NAMES)]
    return ", ".join(shown) + (" and others" if len(names) > len(shown) else "")
