import gc
import weakref

from hypothesis import given
from hypothesis import strategies as st

from replay_engine.consumers.pages.comparison import HiddenRows, folded, rows_of
from replay_engine.consumers.pages.links import ServerLinks
from replay_engine.consumers.pages.views import AttemptDetails, comparison_view, timeline_view
from replay_engine.diffing.verdicts import diff_runs
from replay_engine.results.tally import CurrentVerdict
from tests.support.scripted_runs import Script

calls = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2)), max_size=12)


def calling(made, output="done"):
    script = Script()
    for name, number in made:
        script.tool(name, {"number": number})
    return script.end(output).run


def compared(recorded, candidate):
    result = diff_runs(recorded, candidate)
    return rows_of(recorded, candidate, CurrentVerdict(result.event, result.divergences)), result


@given(calls, calls, st.sampled_from(["done", "other"]))
def test_each_step_and_divergence_has_one_row_and_the_first_divergence_is_shown(old, new, output):
    rows, result = compared(calling(old), calling(new, output))
    assert sum(row.recorded is not None for row in rows) == len(old)
    assert sum(row.candidate is not None for row in rows) == len(new)
    assert sum(len(row.divergences) for row in rows) == len(result.divergences)
    shown = folded(rows)
    assert sum(one.stop - one.start if isinstance(one, HiddenRows) else 1 for one in shown) == len(
        rows
    )
    assert sum(getattr(one, "opening", False) for one in shown) == bool(result.divergences)


def test_an_added_call_is_marked_on_its_own_row():
    rows, _ = compared(calling([("a", 1), ("b", 1)]), calling([("a", 1), ("c", 1), ("b", 1)]))
    [row] = [row for row in rows if row.divergences]
    assert (row.recorded, row.candidate.name) == (None, "c")


def test_a_long_run_opens_small_and_unfolds_a_bounded_piece_at_a_time():
    made = [("a", number) for number in range(1000)]
    rows, _ = compared(calling(made), calling([*made[:700], ("a", -1), *made[701:]]))
    shown = folded(rows)
    assert [one.recorded.index for one in shown if getattr(one, "recorded", None)] == [
        699,
        700,
        701,
    ]
    first = shown[1]
    unfolded = folded(rows, range(first.start, first.stop))
    assert len(unfolded) == 41
    assert unfolded[20] == HiddenRows(21, 679, differing=0, unreached=False)


def test_steps_that_a_failed_candidate_never_made_are_not_folded_as_unchanged():
    candidate = Script().tool("a", {"number": 0}).fail().run
    rows, _ = compared(calling([("a", number) for number in range(9)]), candidate)
    [fold] = [one for one in folded(rows) if isinstance(one, HiddenRows)]
    assert fold.unreached


def test_a_page_lets_go_of_its_runs_without_a_collection():
    recorded, candidate = calling([("a", 1)]), calling([("a", 2)])
    result = diff_runs(recorded, candidate)
    attempt = AttemptDetails(
        CurrentVerdict(result.event, result.divergences), recorded, candidate, ""
    )
    runs = weakref.WeakSet([recorded, candidate])
    gc.disable()
    try:
        assert "Arguments changed" in comparison_view(attempt, None, ServerLinks()).html
        timeline_view(recorded, ServerLinks(), {"replay": None})
        del recorded, candidate, result, attempt
        assert not runs
    finally:
        gc.enable()
