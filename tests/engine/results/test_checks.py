import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.results.checks import summarise
from replay_engine.results.paired_test import PairedScores, paired_test
from replay_engine.schemas.checks import CheckResult


def result(outcome, recorded=None, **fields):
    recorded = {"fixed": 0}.get(outcome, 1) if recorded is None else recorded
    return CheckResult(check="c", outcome=outcome, recorded=recorded, **{"boolean": True} | fields)


def repeated(candidate, control, **fields):
    outcome = ["same", "fixed", "broken"][
        (sum(candidate) > sum(control)) - (sum(candidate) < sum(control))
    ]
    scores = {"candidate_scores": candidate, "control_scores": control}
    return result(outcome, sampled=True, **scores, **fields)


FIXED, BROKEN, SAME = map(result, ("fixed", "broken", "same"))
GAINS, LOSES = repeated([1, 1, 1], [0, 0, 0]), repeated([0, 0, 0], [1, 1, 1])
STEADY = repeated([1, 1, 1], [1, 1, 1])
NOISE = [repeated([1, 0, 1], [1, 1, 1]), repeated([1, 1, 1], [0, 1, 1])]
STOPPED = result("unknown", sampled=True)


@pytest.mark.parametrize(
    ("results", "answer"),
    [
        ([], "unknown"),
        ([SAME] * 3, "same"),
        ([FIXED, SAME], "better"),
        ([*[FIXED] * 50, BROKEN], "worse"),
        ([BROKEN, result("unknown")], "worse"),
        ([SAME, result("unknown", 0)], "unknown"),
        ([FIXED, result("unknown", 1)], "unknown"),
        ([FIXED, result("unknown", 0)], "better"),
        ([FIXED, result("unknown", 0, boolean=False)], "unknown"),
        ([result("fixed", sampled=True)] * 50, "unknown"),
        ([result("broken", sampled=True)], "unknown"),
        ([result("same", sampled=True)], "same"),
        ([GAINS] * 2, "better"),
        ([LOSES] * 2, "worse"),
        ([GAINS], "unknown"),
        ([LOSES, *[STEADY] * 50], "unknown"),
        ([STEADY, *NOISE * 10], "same"),
        ([*[GAINS] * 20, BROKEN], "worse"),
        ([*[GAINS] * 20, STOPPED], "better"),
        ([GAINS, GAINS, STOPPED], "unknown"),
        ([*NOISE * 10, STOPPED], "unknown"),
    ],
)
def test_the_answer(results, answer):
    assert summarise("c", results).answer == answer


@pytest.mark.parametrize(
    ("outcome", "answer", "if_right"),
    [("fixed", "unknown", "better"), ("same", "unknown", "same"), ("broken", "worse", "worse")],
)
def test_simulated_answers_can_show_a_regression_and_no_more(outcome, answer, if_right):
    summary = summarise("c", [SAME, result(outcome, simulated=True)])

    assert (summary.answer, summary.simulated_answer) == (answer, if_right)
    assert getattr(summary, f"simulated_{outcome}") == 1


def test_there_is_a_p_value_only_where_something_was_sampled_against_a_control():
    assert summarise("c", [FIXED]).p_value is None
    assert summarise("c", [GAINS, GAINS]).p_value == pytest.approx(2 / 20**2)


SCORES = st.lists(st.sampled_from([0, 1, 2.5]), min_size=1, max_size=3)


def excess_rank(scores, chosen):
    return sum((scores[i] > other) - (scores[i] < other) for i in chosen for other in scores)


@given(st.lists(st.builds(PairedScores, SCORES, SCORES), min_size=1, max_size=3))
def test_the_p_value_is_the_share_of_all_relabellings_that_are_as_extreme(runs):
    observed, sums = 0, []
    for candidate, control in runs:
        scores = [*candidate, *control]
        observed += excess_rank(scores, range(len(candidate)))
        choices = itertools.combinations(range(len(scores)), len(candidate))
        sums.append([excess_rank(scores, chosen) for chosen in choices])
    extreme = sum(abs(sum(parts)) >= abs(observed) for parts in itertools.product(*sums))

    assert paired_test(runs).p_value == pytest.approx(extreme / math.prod(map(len, sums)))


def test_the_approximation_for_many_runs_meets_the_exact_test():
    def p_value(pairs):
        runs = [PairedScores([1], [0])] * (pairs + 45) + [PairedScores([0], [1])] * pairs
        return paired_test(runs).p_value

    assert p_value(353) == pytest.approx(p_value(352), abs=0.01)
