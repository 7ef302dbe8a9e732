"""Groups runs into conversations, by the tag `conversation`, for `--conversations`."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

from replay_engine.log.protocol import Log
from replay_engine.runs.run import Run
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings
from replay_engine.store.reader import select_runs
from replay_engine.store.records import ReadStats

TAG = "conversation"


@dataclass(frozen=True, slots=True)
class SelectedConversations:
    """Each conversation that has a selected run, with all its turns. Reading them blocks."""

    settings: Settings
    everything: Selection
    """All the runs among which the turns lie."""
    sizes: Counter[tuple[str, str]]
    log: Log | None

    @classmethod
    def of(
        cls, settings: Settings, selection: Selection, log: Log | None
    ) -> "SelectedConversations":
        everything = Selection(name=selection.name, suite=selection.suite)
        wanted = set(map(_key, select_runs(settings, selection, ReadStats.quiet(), log)))
        keys = map(_key, select_runs(settings, everything, ReadStats.quiet(), log))
        return cls(settings, everything, Counter(key for key in keys if key in wanted), log)

    def read(self, stats: ReadStats) -> Generator[list[Run], None, None]:
        """Yields the turns of each in order. It holds only those that are not yet whole."""
        waiting: dict[tuple[str, str], list[Run]] = defaultdict(list)
        left = Counter(self.sizes)
        with closing(select_runs(self.settings, self.everything, stats, self.log)) as runs:
            for run in runs:
                if left[key := _key(run)]:
                    left[key] -= 1
                    waiting[key].append(run)
                    if not left[key]:
                        yield _in_order(waiting.pop(key))
        yield from map(_in_order, waiting.values())  # Some of their turns have expired meanwhile.


def turns_up_to(run: Run, others: Iterable[Run]) -> list[Run]:
    """The earlier turns of the run's conversation that are among `others`, and then the run."""
    same = (other for other in others if _key(other) == _key(run) and other.id != run.id)
    turns = _in_order([*same, run])
    return turns[: turns.index(run) + 1]


def _key(run: Run) -> tuple[str, str]:
    """A run without the tag is a conversation of its own."""
    return (run.name, run.tags[TAG]) if TAG in run.tags else ("", run.id)


def _in_order(turns: list[Run]) -> list[Run]:
    return sorted(turns, key=lambda run: (run.started_us, run.id))
