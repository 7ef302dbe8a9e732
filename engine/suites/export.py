"""`replay-engine export`: adds selected runs to a suite, or a few for each tool sequence."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from replay_engine.jsontext import dumps
from replay_engine.runs.details import RunDetails
from replay_engine.runs.run import Run, fold
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings
from replay_engine.store.fetches import find_fetch
from replay_engine.store.reader import select_runs
from replay_engine.store.records import ReadStats
from replay_engine.store.suite import read_suite
from replay_engine.suites.writer import write_suite


@dataclass(slots=True)
class Exported:
    """The counts that `export` reports."""

    selected: int = 0
    added: int = 0
    incomplete: int = 0
    """Among those added."""
    runs: int = 0
    """How many runs the suite has now."""
    sequences: int | None = None
    """With sampling, the distinct tool sequences that the suite covers."""


class _NothingNew(Exception):
    """Aborts `write_suite`, so that a file with nothing to add is not touched."""


class _SequenceSampler:
    """Admits runs until each agent has `each` of them for every tool sequence."""

    def __init__(self, each: int) -> None:
        self._each = each
        self._counts: Counter[bytes] = Counter()

    @property
    def sequences(self) -> int:
        return len(self._counts)

    def admits(self, run: Run) -> bool:
        """Counts the run, and returns whether its sequence still needed one."""
        key = hashlib.sha256(dumps([run.name, _tool_sequence(run)]).encode()).digest()
        self._counts[key] += 1
        return self._counts[key] <= self._each


def export_runs(
    path: Path,
    settings: Settings,
    selection: Selection,
    stats: ReadStats,
    *,
    sample: int | None = None,
    replace: bool = False,
) -> Exported:
    """Adds runs to the suite. With nothing selected, the file is left alone.

    A run that the suite holds whole stays as it is, since `accept` may have renewed it.
    """
    done = Exported()
    sampler = _SequenceSampler(sample) if sample else None
    limit = selection.limit
    if sampler:
        selection = dataclasses.replace(selection, status=selection.status or "ok", limit=None)
    whole: dict[str, bool] = {}
    held: set[str] = set()
    """The keys of the large one-off fetches that the suite holds."""

    def kept() -> Iterator[Run]:
        if replace or not path.is_file() or not path.stat().st_size:
            return
        for run in read_suite(path):
            whole[run.id] = run.status != "incomplete"
            held.update(key for key, one in run.typed_details.fetched.items() if one.result)
            if sampler and run.status == selection.status:
                sampler.admits(run)
            yield run

    def wanted(run: Run) -> bool:
        if run.id in whole and (whole[run.id] or run.status == "incomplete"):
            return False
        return sampler is None or sampler.admits(run)

    def runs() -> Iterator[Run]:
        yield from kept()
        with closing(select_runs(settings, selection, stats)) as selected:
            for run in selected:
                if done.added == limit:
                    break
                done.selected += 1
                if wanted(run):
                    done.added += 1
                    done.incomplete += run.status == "incomplete"
                    yield _with_fetches(run, settings, held)
        if not done.added:
            raise _NothingNew

    try:
        done.runs = write_suite(path, runs())
    except _NothingNew:
        done.runs = len(whole)
    done.sequences = sampler.sequences if sampler else None
    return done


def _with_fetches(run: Run, settings: Settings, held: set[str]) -> Run:
    """The run, holding the fetches that it needs and that no other run of the suite holds."""
    if run.ended is None or '"fetched"' not in (run.ended.details or ""):
        return run
    details = RunDetails.parse(run.ended.details)
    lacking = {key: one for key, one in details.fetched.items() if not (one.result or key in held)}
    found = {key: find_fetch(settings, None, key, one.held_by) for key, one in lacking.items()}
    fetched = details.fetched | {key: one for key, one in found.items() if one}
    held.update(key for key, one in fetched.items() if one.result)
    text = details.model_copy(update={"fetched": fetched}).dumps()
    ended = run.ended.model_copy(update={"details": text})
    events = [ended if event is run.ended else event for event in run.events]
    return fold(events, run.rules) if any(found.values()) else run


def _tool_sequence(run: Run) -> list[str]:
    """The tools that a replay would meet, in order. Parallel branches come in a fixed order."""
    branches: dict[str, list[str]] = {}
    for step in run.exposed_steps:
        if step.kind == "tool":
            branches.setdefault(step.branch, []).append(step.name)
    own = branches.pop("", [])
    return own + [name for names in sorted(branches.values()) for name in names]
