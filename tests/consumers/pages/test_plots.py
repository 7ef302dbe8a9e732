from hypothesis import given
from hypothesis import strategies as st

from replay_engine.consumers.pages import plots
from replay_engine.results.index import RatePoint

MINUTE = 60_000_000


@given(st.dictionaries(st.integers(1, 5000), st.integers(1, 1000), min_size=1))
def test_each_bar_counts_the_runs_of_its_steps_and_lies_inside_the_plot(runs_by_step):
    bars = plots.histogram(runs_by_step).bars
    assert sum(bar.runs for bar in bars) == sum(runs_by_step.values())
    for bar in bars:
        assert bar.runs == sum(
            n for step, n in runs_by_step.items() if bar.first <= step <= bar.last
        )
        assert 0 <= bar.x < bar.x + bar.width <= 100
        assert 0 < bar.height <= 100


def test_a_long_replay_is_pooled_into_a_line_and_a_short_one_is_a_point():
    long = [RatePoint("long", n * MINUTE, int(n >= 3000), 2) for n in range(6000)]
    trend = plots.trend([long, [RatePoint("short", 10 * MINUTE, 1, 10)], []])
    line, point = trend.lines
    assert len(line) <= 61
    assert sum(one.judged for one in line) == 12_000
    assert (line[0].rate, line[-1].rate, trend.top) == (0, 0.5, 0.5)
    assert [trend.y(one) for one in point] == [80]


def test_there_is_no_plot_without_data():
    assert plots.histogram({}) is plots.trend([[]]) is plots.intervals({"Control": ()}) is None
