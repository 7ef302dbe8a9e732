"""Tests whether a candidate scores higher or lower than its control: a permutation test by run.

If the two behave alike, it is chance which side each of a run's attempts falls on. So the scores of
each run are ranked, and the sum of the candidate's ranks is compared with its distribution over all
relabellings within each run. Ranks keep one huge score from deciding the answer.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from replay_engine.diffing.statistics import significant

_MAX_EXACT_RUN, _MAX_EXACT_TOTAL = 400, 1500
_MIN_P = 1e-15


class PairedScores(NamedTuple):
    """The scores of one run's attempts. Neither side is empty."""

    candidate: Sequence[float]
    control: Sequence[float]

    @property
    def apart(self) -> bool:
        """Whether all of one side's scores lie above all of the other's."""
        return min(self.candidate) > max(self.control) or max(self.candidate) < min(self.control)


class PairedTest(NamedTuple):
    p_value: float
    """Two-sided."""
    direction: int
    """1 if the candidate is significantly better, -1 if it is significantly worse, or else 0."""
    too_few: bool
    """The sides differ, and there are too few attempts for that to be significant."""


class _Ranked(NamedTuple):
    ties: tuple[int, ...]
    """How many scores there are of each value, from the lowest up."""
    drawn: int
    """How many of them are the candidate's."""

    @property
    def ranks(self) -> list[int]:
        """Of each value: twice its mean rank, less what makes all ranks sum to zero."""
        ends = accumulate(self.ties)
        return [2 * end - size - sum(self.ties) for end, size in zip(ends, self.ties, strict=True)]

    @property
    def variance(self) -> float:
        total = sum(self.ties)
        squares = sum(size * rank**2 for size, rank in zip(self.ties, self.ranks, strict=True))
        return self.drawn * (total - self.drawn) * squares / (total * (total - 1))

    @property
    def chance_of_best(self) -> float:
        """The chance that a relabelling gives the candidate all the highest scores."""
        left = self.drawn
        for size in reversed(self.ties):
            if left <= size:
                break
            left -= size
        return math.comb(size, left) / math.comb(sum(self.ties), self.drawn)


def paired_test(runs: Sequence[PairedScores]) -> PairedTest:
    informative, observed = [], 0
    for run in runs:
        counts = sorted(Counter([*run.candidate, *run.control]).items())
        if len(counts) > 1:
            ranked = _Ranked(tuple(size for _, size in counts), len(run.candidate))
            rank_of = dict(zip((value for value, _ in counts), ranked.ranks, strict=True))
            observed += sum(rank_of[score] for score in run.candidate)
            informative.append(ranked)
    p = min(1.0, max(_tail(informative, abs(observed)), _MIN_P)) if observed else 1.0
    if significant(p):
        return PairedTest(p, 1 if observed > 0 else -1, False)
    # Where a run has changed in every attempt, only the runs that vary can add evidence.
    if any(run.apart for run in runs):
        chances = [ranked.chance_of_best for ranked in informative]
    else:
        chances = [1 / math.comb(len(new) + len(old), len(new)) for new, old in runs]
    return PairedTest(p, 0, bool(informative) and not significant(2 * math.prod(chances)))


def _tail(runs: Sequence[_Ranked], observed: int) -> float:
    """The chance that the sum of ranks lies at least `observed` from zero."""
    sizes = [(len(run.ties) - 1) * sum(run.ties) for run in runs]
    if max(sizes) > _MAX_EXACT_RUN or sum(sizes) > _MAX_EXACT_TOTAL:
        return math.erfc(observed / math.sqrt(2 * sum(run.variance for run in runs)))
    total = _summed(map(_null_distribution, runs))
    return sum(chance for value, chance in total.items() if abs(value) >= observed)


@lru_cache(maxsize=1024)
def _null_distribution(run: _Ranked) -> Mapping[int, float]:
    """The chance of each sum of the candidate's ranks, when a run's attempts are relabelled."""
    ways = Counter({(0, 0): 1})
    for size, rank in zip(run.ties, run.ranks, strict=True):
        before, ways = ways, Counter()
        for (drawn, total), count in before.items():
            for taken in range(min(size, run.drawn - drawn) + 1):
                ways[drawn + taken, total + taken * rank] += count * math.comb(size, taken)
    everything = math.comb(sum(run.ties), run.drawn)
    return {total: n / everything for (drawn, total), n in ways.items() if drawn == run.drawn}


def _summed(distributions: Iterable[Mapping[int, float]]) -> Mapping[int, float]:
    total: dict[int, float] = {0: 1.0}
    for distribution in distributions:
        before, total = total, defaultdict(float)
        for value, chance in before.items():
            for added, its_chance in distribution.items():
                total[value + added] += chance * its_chance
    return total
