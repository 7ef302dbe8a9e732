"""The geometry of the plots. Positions are percentages, so that a plot fits any width."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replay_engine.results.index import RatePoint
from replay_engine.schemas.checks import CheckSummary

_MAX_BARS = 40
_NICE_RATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True, slots=True)
class Bar:
    """The runs that first diverge from step `first` to step `last`."""

    first: int
    last: int
    runs: int
    x: float
    width: float
    height: float


@dataclass(frozen=True, slots=True)
class Histogram:
    bars: tuple[Bar, ...]
    peak: Bar
    ticks: tuple[tuple[float, int], ...]
    """Where to write which step."""


@dataclass(frozen=True, slots=True)
class Interval:
    """A rate and the bounds of its interval."""

    label: str
    rate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Intervals:
    rows: tuple[Interval, ...]
    top: float

    def x(self, rate: float) -> float:
        return round(100 * rate / self.top, 2)


@dataclass(frozen=True, slots=True)
class Trend:
    """Divergence rates over time: a line for each replay, which for a short one is a point."""

    lines: tuple[tuple[RatePoint, ...], ...]
    start_us: int
    end_us: int
    top: float

    def x(self, point: RatePoint) -> float:
        if self.end_us == self.start_us:
            return 50.0
        return round(100 * (point.time_us - self.start_us) / (self.end_us - self.start_us), 2)

    def y(self, point: RatePoint) -> float:
        return round(100 - 100 * point.rate / self.top, 2)

    @property
    def labelled(self) -> list[RatePoint]:
        """The last point of each line, unless its name would lie on an earlier line's."""
        points: list[RatePoint] = []
        for *_, last in self.lines:
            apart = ((self.x(last) - self.x(one), self.y(last) - self.y(one)) for one in points)
            if all(abs(x) > 20 or abs(y) > 12 for x, y in apart):
                points.append(last)
        return points


@dataclass(frozen=True, slots=True)
class ScorePoint:
    """The mean score of the candidate of one replay. `x` and `y` place it, in percent."""

    replay_id: str
    time_us: int
    check: CheckSummary
    x: float
    y: float


@dataclass(frozen=True, slots=True)
class ScoreTrend:
    """One check over the replays of a suite, oldest first and evenly spaced."""

    points: tuple[ScorePoint, ...]
    low: float
    high: float


def score_trend(replays: Sequence[tuple[str, int, CheckSummary]]) -> ScoreTrend | None:
    """Takes each replay's id, time and summary of the check. One replay makes no trend."""
    scored = [(*one, score) for one in replays if (score := one[2].candidate) is not None]
    if len(scored) < 2:
        return None
    scores = [score for *_, score in scored]
    low, high = min(0, *scores), max(scores)
    high = 1 if 0 <= low <= high <= 1 else high
    points = tuple(
        ScorePoint(
            replay_id,
            time_us,
            check,
            x=round(100 * (place + 0.5) / len(scored), 2),
            y=round(100 * (high - score) / ((high - low) or 1), 2),
        )
        for place, (replay_id, time_us, check, score) in enumerate(scored)
    )
    return ScoreTrend(points, low, high)


def histogram(runs_by_step: Mapping[int, int]) -> Histogram | None:
    """Bars over steps, which share a bar where there are many."""
    if not runs_by_step:
        return None
    size = math.ceil(max(max(runs_by_step), 1) / _MAX_BARS)
    slots = max(math.ceil(max(runs_by_step) / size), 8)
    counts = [0] * slots
    for step, runs in runs_by_step.items():
        counts[max(step - 1, 0) // size] += runs
    width = 100 / slots
    bars = tuple(
        Bar(
            first=slot * size + 1,
            last=(slot + 1) * size,
            runs=runs,
            x=round((slot + 0.1) * width, 2),
            width=round(0.8 * width, 2),
            height=round(max(100 * runs / max(counts), 1.5), 2),
        )
        for slot, runs in enumerate(counts)
        if runs
    )
    labelled = range(0, slots, math.ceil(slots / 10))
    ticks = tuple((round((slot + 0.5) * width, 2), slot * size + 1) for slot in labelled)
    return Histogram(bars, max(bars, key=lambda bar: bar.runs), ticks)


def intervals(rates: Mapping[str, Sequence[float]]) -> Intervals | None:
    """Rates on one axis, each given as the rate and its two bounds."""
    rows = tuple(Interval(label, *rate) for label, rate in rates.items() if len(rate) == 3)
    return Intervals(rows, _top(max(row.high for row in rows))) if rows else None


def trend(replays: Sequence[Sequence[RatePoint]]) -> Trend | None:
    """Pools each replay's points, given in time order, into as many as the plot can show."""
    times = [point.time_us for points in replays for point in points if point.judged]
    if not times:
        return None
    # Below a minute the order of verdicts says more about the workers than about the candidate.
    window = max((max(times) - min(times)) // 60, 60_000_000)
    lines = tuple(line for points in replays if (line := _pooled(points, window)))
    shown = [point for line in lines for point in line]
    times = [point.time_us for point in shown]
    return Trend(lines, min(times), max(times), _top(max(point.rate for point in shown)))


def _pooled(points: Sequence[RatePoint], window: int) -> tuple[RatePoint, ...]:
    line: list[RatePoint] = []
    for point in points:
        if line and point.time_us - line[-1].time_us < window:
            last = line[-1]
            diverged, judged = last.diverged + point.diverged, last.judged + point.judged
            line[-1] = RatePoint(last.replay_id, last.time_us, diverged, judged)
        elif point.judged:
            line.append(point)
    return tuple(line)


def _top(rate: float) -> float:
    return next((nice for nice in _NICE_RATES if rate <= nice), 1.0) if rate else 1.0
