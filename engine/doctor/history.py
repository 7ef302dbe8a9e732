"""How often `--on-miss history` would answer each tool, and be right."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from replay_engine.errors import CorruptRunError
from replay_engine.runs.run import Run
from replay_engine.store.history import observations


class HistoryRate(NamedTuple):
    tool: str
    calls: int
    answered: int
    """The calls that history would answer from the other runs."""
    right: int
    """Those of them for which it has the answer that the call really got."""


@dataclass(slots=True)
class _SameCall:
    """The runs that made one call, counted by what they saw."""

    tool: str
    runs: Counter[tuple[tuple[bytes, bool, bool], ...]] = field(default_factory=Counter)
    """For each call: its answer, whether that could be lent, and whether it could borrow."""


class HistoryRates:
    """Hides each run in turn. Call `add` for every run, and then `rates`."""

    def __init__(self, by: str | None) -> None:
        self._by = by
        self._calls: dict[bytes, _SameCall] = {}

    def add(self, run: Run) -> None:
        seen = defaultdict(list)
        with suppress(CorruptRunError, ValueError):
            for one in observations(run, run.rules, self._by):
                if one.step.effect != "write" and not one.step.call.live:
                    self._calls.setdefault(one.key, _SameCall(one.step.name))
                    seen[one.key].append((one.digest, one.can_lend, not one.is_stale))
        for key, answers in seen.items():
            self._calls[key].runs[tuple(answers)] += 1

    def rates(self) -> list[HistoryRate]:
        """For each tool that is a `read` or has no effect, the most called first."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for call in self._calls.values():
            given, lendable = Counter[bytes](), Counter[bytes]()
            for answers, runs in call.runs.items():
                for digest, can_lend, _ in answers:
                    given[digest] += runs
                    lendable[digest] += runs * can_lend
            for answers, runs in call.runs.items():
                borrowed = _borrowed(answers, given, lendable)
                for digest, _, can_borrow in answers:
                    answered = borrowed is not None and can_borrow
                    right = answered and borrowed == digest
                    totals[call.tool].update(
                        calls=runs, answered=runs * answered, right=runs * right
                    )
        rates = (HistoryRate(t, n["calls"], n["answered"], n["right"]) for t, n in totals.items())
        return sorted(rates, key=lambda rate: (-rate.calls, rate.tool))


def _borrowed(
    hidden: tuple[tuple[bytes, bool, bool], ...], given: Counter[bytes], lendable: Counter[bytes]
) -> bytes | None:
    """The answer on which all runs but the hidden one agree, if it can be lent."""
    if len(given) > len(hidden) + 1:
        return None
    others = given - Counter(digest for digest, _, _ in hidden)
    if len(others) != 1:
        return None
    (digest,) = others
    own = sum(can_lend for one, can_lend, _ in hidden if one == digest)
    return digest if lendable[digest] > own else None
