"""Alignment, comparison, verdicts and statistics: pure functions over runs and result events."""

from replay_engine.diffing.align import Pair, align
from replay_engine.diffing.text import Judge
from replay_engine.diffing.verdicts import Result, diff_runs

__all__ = ["Judge", "Pair", "Result", "align", "diff_runs"]
