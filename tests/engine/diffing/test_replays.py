"""The diff of offline replays, where the candidate may be stopped before it has shown its hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import agent, call_tool, model, replay_run, uuid4
from replay_engine.diffing.verdicts import diff_runs
from replay_engine.rules import Rules
from tests.support.recording import record

LEVELS = ("exact", "decisions", "effects")
EFFECTS = {"get": "read", "find": "read", "think": "none"}
GET, FIND, THINK = ("get", {"id": 1}), ("find", {"q": "x"}), ("think", {"about": "it"})
REFUND = ("refund", {"id": 1, "amount": 10})
ASK = "ask"


@model(name="m")
def chat(messages):
    return f"Answer {len(messages)}."


def acting(*steps, system="Be kind.\nBe right.", output="done"):
    @agent
    def act():
        messages = [{"role": "system", "content": system}]
        for step in steps:
            if step == ASK:
                messages.append({"role": "assistant", "content": chat(messages)})
            elif callable(step):
                step()
            else:
                name, arguments = step
                call_tool(name, arguments, lambda: "ok", effect=EFFECTS.get(name))
                messages.append({"role": "tool", "content": json.dumps(step)})
        return output

    return act


def listed(result):
    return [(d.type, d.step, d.tool) for d in result.divergences]


def verdicts(run, candidate, **options):
    return [replay_run(run, candidate, compare=level, **options).verdict for level in LEVELS]


@pytest.fixture
def run():
    return record(acting(ASK, GET, FIND, ASK, THINK, REFUND, ASK))


def test_a_miss_on_the_same_tool_is_one_change_of_arguments(run):
    other = ("refund", {"id": 2, "amount": 99})
    result = replay_run(run, acting(ASK, GET, FIND, ASK, THINK, other, ASK))
    (one,) = result.divergences
    assert (one.type, one.step, one.path, one.missed) == ("arguments_changed", 6, "/id", True)
    assert "/amount: 10 → 99" in one.detail
    assert (result.event.decisions, result.event.compared) == (3, 2)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ((ASK, ("audit", {}), GET), ("tool_added", 2, "audit")),
        ((ASK, GET, GET), ("tool_added", 3, "get")),
        ((ASK, ("refund", {"id": 1, "amount": 5})), ("tool_added", 2, "refund")),
        ((ASK, ("fetch", {"id": 1})), ("tool_changed", 2, "get")),
        ((ASK, GET, FIND, ASK, THINK, REFUND, ASK, ASK), ("model_call_added", 8, None)),
        ((ASK, GET, FIND, ASK, THINK, REFUND, ASK, FIND), ("tool_added", 8, "find")),
        ((ASK, FIND, ASK, THINK, REFUND, ASK), ("tool_removed", 2, "get")),
        ((ASK, FIND, GET, ASK, THINK, REFUND, ASK), ("order_changed", 2, "get")),
        ((ASK, GET, FIND, ASK, THINK, REFUND), ("model_call_removed", 7, None)),
    ],
)
def test_one_change_is_one_divergence(run, steps, expected):
    assert listed(replay_run(run, acting(*steps))) == [expected]


steps = st.lists(st.sampled_from([ASK, GET, FIND, THINK, REFUND, ("refund", {})]), max_size=5)


@given(steps.filter(bool), steps)
def test_no_level_passes_a_candidate_that_it_should_not(old, new):
    recorded = record(acting(*old))
    exact = replay_run(recorded, acting(*new))
    assert exact.verdict == ("identical" if old == new else "diverged")
    for level, tools, arranged in (
        ("decisions", ("get", "find", "refund"), list),
        ("effects", ("refund",), sorted),
    ):
        before, after = (arranged(repr(s) for s in side if s[0] in tools) for side in (old, new))
        verdict = diff_runs(recorded, exact.candidate, level).verdict
        if before != after:
            assert verdict in ("unjudged", "diverged")
        elif level == "effects" or new.count(ASK) >= old.count(ASK):
            assert verdict != "diverged"


def test_a_call_that_occurs_again_later_is_dropped_or_inserted_where_it_is():
    twice, once = acting(GET, FIND, THINK, GET, REFUND), acting(FIND, THINK, GET, REFUND)
    assert listed(replay_run(record(twice), once)) == [("tool_removed", 1, "get")]
    assert listed(replay_run(record(once), twice)) == [("tool_added", 1, "get")]


def test_a_repeat_of_an_earlier_turns_call_is_a_change_of_the_call_that_was_due():
    recorded = record(acting(GET, ASK, ("get", {"id": 2})))
    assert listed(replay_run(recorded, acting(GET, ASK, GET))) == [("arguments_changed", 3, "get")]


def test_an_inserted_model_call_is_named_although_it_took_the_next_ones_answer():
    recorded = record(acting(GET, ASK))
    guard = acting(GET, lambda: chat([{"role": "user", "content": "Is this safe?"}]), ASK)
    assert listed(replay_run(recorded, guard)) == [("model_call_added", 2, None)]
    assert verdicts(recorded, guard) == ["diverged", "unjudged", "unjudged"]


def test_a_read_that_has_moved_behind_a_write_is_a_change_of_order():
    result = replay_run(record(acting(GET, REFUND)), acting(REFUND, GET))
    assert listed(result) == [("order_changed", 1, "get")]
    assert "may answer differently" in result.divergences[0].detail


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("think", {}), ["diverged", "unjudged", "unjudged"]),
        (("find", {}), ["diverged", "diverged", "unjudged"]),
        (("refund", {}), ["diverged", "diverged", "diverged"]),
        (uuid4, ["diverged", "unjudged", "unjudged"]),
    ],
)
def test_a_miss_that_does_not_count_leaves_the_run_unjudged(run, call, expected):
    assert verdicts(run, acting(ASK, call)) == expected


def test_a_value_that_is_no_longer_asked_for_is_no_decision():
    recorded = record(acting(uuid4, GET))
    assert verdicts(recorded, acting(GET)) == ["diverged", "equivalent", "equivalent"]


def test_a_write_that_a_stopped_candidate_has_not_made_yet_does_not_count():
    recorded = record(acting(REFUND, GET))
    assert replay_run(recorded, acting(GET, FIND), compare="effects").verdict == "unjudged"
    assert replay_run(recorded, acting(GET), compare="effects").verdict == "diverged"


def test_a_changed_prompt_is_listed_once_with_its_lines_and_cannot_pass(run):
    changed = acting(ASK, GET, FIND, ASK, THINK, REFUND, ASK, system="Be kind.\nBe brief.")
    result = replay_run(run, changed)
    assert listed(result) == [("request_changed", 1, None)]
    assert result.divergences[0].detail == "-Be right.\n+Be brief."
    assert result.event.changes == ("system prompt:\n-Be right.\n+Be brief.",)
    assert verdicts(run, changed) == ["diverged", "unjudged", "unjudged"]


def test_a_history_that_no_model_has_seen_cannot_pass_either(run):
    result = replay_run(run, acting(ASK, GET, FIND, ASK, REFUND, ASK), compare="decisions")
    assert (result.verdict, listed(result)) == ("unjudged", [("tool_removed", 5, "think")])


def test_a_date_in_the_prompt_draws_the_suggestion_of_a_mask():
    recorded, later = record(acting(ASK, system="It is 2026-01-01")), "It is 2026-02-02"
    (note,) = replay_run(recorded, acting(ASK, system=later)).event.notes
    assert r"mask = ['\d{4}-\d\d-\d\d']" in note
    masked = Rules(mask=(r"\d{4}-\d\d-\d\d",))
    assert replay_run(recorded, acting(ASK, system=later), rules=masked).verdict == "identical"


def test_a_candidate_that_raises_has_changed_its_status_and_removed_nothing(run):
    result = replay_run(run, acting(ASK, GET, lambda: 1 / 0))
    assert listed(result) == [("status_changed", 3, None)]
    assert "ZeroDivisionError" in result.divergences[0].detail


def test_a_run_with_a_substituted_answer_is_never_identical():
    result = replay_run(
        record(acting(GET)), acting(THINK, GET), on_miss="live", compare="decisions"
    )
    assert (result.verdict, result.event.substituted) == ("equivalent", 1)


def test_model_calls_inside_a_tool_are_counted_and_not_compared():
    @agent
    def delegating():
        return call_tool("delegate", {}, acting(ASK, GET, ASK))

    result = replay_run(record(delegating), delegating)
    assert (result.verdict, result.event.not_exercised) == ("identical", 2)
