import asyncio
import itertools
import json
import sys
import threading
from pathlib import Path

import pytest

from replay_engine import UsageError, agent, areplay_run, replay_run
from tests.support import orders, refunds
from tests.support.model_server import Say
from tests.support.orders import doing, recorded_runs, refund, stubbed
from tests.support.recording import record
from tests.support.refunds import clerk, handle


def amounts(run):
    return [step.arguments["amount"] for step in run.steps if step.name == "refund"]


def is_modest(run):
    return sum(amounts(run)) <= 10


def outcomes(result):
    return [(one.check, one.recorded, one.candidate, one.outcome) for one in result.checks]


@pytest.fixture
def run():
    stubbed(refund="accepts")
    return recorded_runs(doing((refund, "A1", 50)))[0]


def checking(run, amount, *checks, **options):
    candidate = doing((refund, "A1", amount))
    return replay_run(run, candidate, **{"on_miss": "stub"} | options, check=checks)


def test_each_check_scores_the_recording_and_the_candidate(run):
    def spent(run):
        return sum(amounts(run))

    async def keeps_to_the_recording(run, recording):
        return len(run.steps) == len(recording.steps)

    def has_a_default(run, limit=7):
        return sum(amounts(run)) == limit

    result = checking(
        run, 7, is_modest, spent, keeps_to_the_recording, has_a_default, lambda _: None
    )

    assert outcomes(result) == [
        ("is_modest", 0, 1, "fixed"),
        ("spent", 50, 7, "broken"),
        ("keeps_to_the_recording", 1, 1, "same"),
        ("has_a_default", 0, 1, "fixed"),
    ]
    assert {(one.run_id, one.substituted, one.control) for one in result.checks} == {
        (run.id, 1, None)
    }


def test_checks_with_one_name_are_told_apart(run):
    result = checking(run, 7, lambda run: True, lambda run: 2)

    assert [one.candidate for one in result.checks] == [1, 2]


def test_an_attempt_that_stops_is_unknown_whatever_the_check_would_say(run):
    (check,) = checking(run, 7, lambda run: True, on_miss="stop").checks

    assert (check.outcome, check.recorded, check.candidate) == ("unknown", 1, None)
    assert check.reason.startswith("the attempt did not reach its end: refund(")


def test_a_candidate_that_raises_is_scored(run):
    result = replay_run(run, agent(name="orders")(lambda: 1 / 0), check=lambda run: not run.error)

    assert result.checks[0].outcome == "broken"


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda run: run.output[5], "raised IndexError"),
        (lambda run: "yes", "returned 'yes', and not a bool"),
        (lambda run: float("nan"), "returned nan"),
        (lambda run: 10**400, "raised OverflowError"),
        (lambda run: is_modest(run) or None, "applies only to the candidate"),
        (lambda run: refund("A1", 1), "refund was called with no run"),
        (lambda run: sys.exit(), "raised SystemExit"),
    ],
)
def test_a_check_without_a_score_is_unknown_and_costs_no_other(run, check, reason):
    first, second = checking(run, 7, check, is_modest).checks

    assert (first.outcome, second.outcome, orders.executed) == ("unknown", "fixed", [])
    assert reason in first.reason


def test_a_check_can_change_neither_a_file_nor_what_the_next_is_given(run):
    def meddles(run):
        run.steps[0].arguments["amount"] = 0
        return Path("notes.txt").write_text("x")

    assert outcomes(checking(run, 7, meddles, is_modest))[1] == ("is_modest", 0, 1, "fixed")
    assert (run.steps[0].arguments["amount"], Path("notes.txt").exists()) == (50, False)


def test_a_check_that_hangs_is_unknown(run):
    release = threading.Event()
    before = set(threading.enumerate())
    try:
        result = checking(run, 50, lambda run: release.wait(), timeout=1)
    finally:
        release.set()
        for thread in set(threading.enumerate()) - before:
            thread.join()

    assert result.checks[0].outcome == "unknown"


def test_checks_work_on_an_event_loop(run):
    replay = areplay_run(run, doing((refund, "A1", 7)), on_miss="stub", checks=[is_modest])

    assert asyncio.run(replay).checks[0].outcome == "fixed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check": lambda: True}, "must take a run"),
        ({"check": "nowhere:check"}, "--check nowhere:check: there is no module"),
        ({"check": 3}, "A check is a function"),
        ({"gate": "checks"}, "needs a --check"),
        ({"rubric": "Is polite."}, "Add --judge"),
        ({"rubric": " ", "judge": "openai/m"}, "from 1 to 2,000 characters"),
        ({"check": is_modest, "mode": "stepwise"}, "Use --mode live"),
        ({"check": is_modest, "repeat": 3}, "--repeat needs"),
        ({"mode": "live", "repeat": 3}, "with a --check"),
        ({"check": is_modest, "mode": "live", "control": "a:b"}, "--control needs"),
    ],
)
def test_wrong_options_are_refused(run, options, message):
    with pytest.raises(UsageError, match=message):
        replay_run(run, doing(), **options)


def reworded(order):
    return handle(order, "You handle refunds, carefully.")


def test_offline_a_new_prompt_is_never_the_same(refunded):
    (check,) = replay_run(refunded, lambda order, **_: reworded(order), check=is_modest).checks

    assert (check.outcome, check.reason[-15:]) == ("unknown", "Use --mode live")


def wrong_until_told(seen):
    """A model that refunds too much, unless the prompt or the model is new."""
    is_new = "carefully" in seen.json["messages"][0]["content"] or seen.json["model"] == "next"
    return clerk(amount=10 if is_new else 99)(seen)


@pytest.fixture
def overpaid(model_server):
    stubbed(refund="accepts_by_id")
    model_server.script = wrong_until_told
    run = record(handle, "A1")
    model_server.requests.clear()
    refunds.executed.clear()
    return run


def repeating(run, candidate, **options):
    return replay_run(run, candidate, "live", repeat=3, check=is_modest, on_miss="stub", **options)


def test_repeats_score_the_candidate_against_the_agent_without_its_overrides(
    overpaid, model_server
):
    result = repeating(overpaid, handle, model="next")

    (check,) = result.checks
    assert (check.candidate_scores, check.control_scores) == ((1, 1, 1), (0, 0, 0))
    assert (check.outcome, check.recorded, check.control, check.substituted) == ("fixed", 0, 0, 3)
    assert result.event.live_model_calls == len(model_server.requests) == 18
    assert refunds.executed == []


def test_the_control_is_asked_afresh_from_the_step_at_which_the_candidate_went_live(
    overpaid, model_server
):
    model_server.script = clerk(amount=10)

    (check,) = repeating(overpaid, handle, fork_at=3).checks

    assert (check.recorded, check.candidate, check.control, check.outcome) == (0, 1, 1, "same")
    assert sorted(map(refunds.turn_of, model_server.requests)) == [1] * 6 + [2] * 6


def test_changed_code_cannot_be_its_own_control(overpaid, model_server):
    def candidate(order, **_):
        return reworded(order)

    (alone,) = repeating(overpaid, candidate).checks
    paid = len(model_server.requests)
    (controlled,) = repeating(overpaid, candidate, control=handle).checks

    assert (alone.outcome, paid) == ("unknown", 3)
    assert "--control module:function" in alone.reason
    assert (controlled.outcome, controlled.control) == ("fixed", 0)


def test_a_candidate_that_asks_no_model_is_not_repeated(overpaid, model_server):
    (check,) = repeating(overpaid, handle).checks

    assert (check.outcome, check.sampled, model_server.requests) == ("same", False, [])


def test_one_attempt_that_stops_makes_the_run_unknown(overpaid, model_server):
    count = itertools.count()

    def script(seen):
        strays = refunds.turn_of(seen) == 0 and next(count) == 3
        return Say(calls=[("get_order", {"id": "Z9"})]) if strays else wrong_until_told(seen)

    model_server.script = script

    (check,) = repeating(overpaid, handle, model="next").checks

    assert check.outcome == "unknown"
    assert "did not reach its end: get_order" in check.reason


def judging(seen):
    steps = json.loads(seen.json["messages"][1]["content"])["steps"]
    return "Too much.\nFAIL" if steps[0]["arguments"]["amount"] > 10 else "Fine.\n**PASS**"


def test_a_rubric_is_decided_by_the_judge_and_marked(run, model_server):
    model_server.script = judging

    result = checking(run, 7, rubric="Refunds at most 10.", judge="openai/judge", compare="exact")

    assert outcomes(result) == [("Refunds at most 10.", 0, 1, "fixed")]
    assert (result.checks[0].model_judged, result.event.live_model_calls) == (True, 2)
    assert "Refunds at most 10." in model_server.requests[0].json["messages"][0]["content"]


def test_a_judges_noise_cannot_set_two_equal_runs_apart(run, model_server):
    model_server.script = ["PASS", "FAIL"]

    result = checking(run, 50, rubric="Is polite.", judge="openai/judge")

    assert (result.checks[0].outcome, len(model_server.requests)) == ("same", 1)


@pytest.mark.parametrize(
    ("said", "options", "reason"),
    [("It depends.", {}, "said neither PASS nor FAIL"), ("PASS", {"max_calls": 1}, "--max-calls")],
)
def test_no_ruling_is_unknown(run, model_server, said, options, reason):
    model_server.script = lambda _: said

    (check,) = checking(run, 7, rubric="Is polite.", judge="openai/judge", **options).checks

    assert (check.outcome, reason in check.reason) == ("unknown", True)
