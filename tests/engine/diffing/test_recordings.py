"""`diff_runs` on two recordings, neither of which is a replay of the other."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import diff_runs
from replay_engine.calls import Ending, ModelInvocation, Outcome, Request, Response
from replay_engine.diffing.align import align
from replay_engine.errors import UsageError
from replay_engine.options import ReplayOptions
from replay_engine.rules import Rules, ToolRule
from replay_engine.runs.run import fold
from replay_engine.stored import Stored
from tests.support.scripted_runs import Script

LEVELS = ("exact", "decisions", "effects")
EFFECTS = {"get": "read", "find": "read", "refund": "write", "cancel": "write", "think": "none"}
GET, FIND, THINK = ("get", {"id": 1}), ("find", {"q": "x"}), ("think", {"about": "it"})
REFUND, CANCEL = ("refund", {"id": 1, "amount": 10}), ("cancel", {"id": 1})
FAILURES = ReplayOptions(rules=Rules(tools=(ToolRule("*", failure="^Error"),)))


def script(*turns, said="Done."):
    """Each turn is a call, with its result if that matters, or a list of parallel calls."""
    made = Script()
    for turn in turns:
        calls = turn if isinstance(turn, list) else [turn]
        made.model(calls=[call[:2] for call in calls])
        for call in calls:
            made.tool(*call, effect=EFFECTS[call[0]])
    return made.model(said)


def run(*turns, said="Done.", output=None):
    return script(*turns, said=said).end(said if output is None else output).run


def tools(*calls):
    made = Script()
    for call in calls:
        made.tool(*call, effect=EFFECTS[call[0]])
    return made.end().run


def listed(result):
    return [(d.type, d.step, d.tool) for d in result.divergences]


def verdicts(recorded, candidate, **more):
    return [diff_runs(recorded, candidate, level, **more).verdict for level in LEVELS]


def test_two_recordings_of_the_same_behaviour_are_identical():
    result = diff_runs(run(GET, REFUND), run(GET, REFUND))
    assert (result.verdict, result.reason, result.divergences) == ("identical", None, [])
    assert (result.event.decisions, result.event.compared) == (3, 3)


def test_a_changed_argument_is_one_divergence_with_its_path_and_both_values():
    result = diff_runs(run(GET, REFUND, FIND), run(GET, ("refund", {"id": 1, "amount": 99}), FIND))
    (one,) = result.divergences
    assert (one.type, one.step, one.tool, one.effect) == ("arguments_changed", 4, "refund", "write")
    assert (one.path, one.recorded, one.candidate, one.counts) == ("/amount", "10", "99", True)
    assert (result.reason, result.event.first_step) == ("refund.amount 10 → 99 at step 4", 4)
    assert result.events() == [one, result.event]


def test_an_added_turn_does_not_cascade():
    result = diff_runs(run(GET, REFUND, CANCEL), run(GET, FIND, REFUND, CANCEL))
    assert listed(result) == [("tool_added", 4, "find"), ("model_call_added", 4, None)]


def test_a_dropped_turn_does_not_cascade():
    result = diff_runs(run(GET, FIND, REFUND, CANCEL), run(GET, REFUND, CANCEL))
    assert listed(result) == [("tool_removed", 4, "find"), ("model_call_removed", 5, None)]


def test_another_tool_in_the_same_place_is_a_changed_tool():
    (one,) = diff_runs(run(GET, REFUND), run(GET, CANCEL)).divergences
    assert (one.type, one.step, one.recorded, one.candidate) == (
        *("tool_changed", 4),
        *('"refund"', '"cancel"'),
    )


calls = st.lists(st.sampled_from([GET, FIND, REFUND, ("get", {"id": 2})]), min_size=1, max_size=8)


@given(calls, st.integers(0, 8))
def test_one_inserted_call_is_one_addition_and_the_reverse_one_removal(made, at):
    longer = tools(*made[:at], CANCEL, *made[at:])
    step = min(at, len(made)) + 1
    assert listed(diff_runs(tools(*made), longer)) == [("tool_added", step, "cancel")]
    assert listed(diff_runs(longer, tools(*made))) == [("tool_removed", step, "cancel")]


@given(calls, calls)
def test_each_level_says_what_its_definition_says(old, new):
    expected = [old != new, old != new, old.count(REFUND) != new.count(REFUND)]
    assert [v == "diverged" for v in verdicts(run(*old), run(*new))] == expected


@given(calls, calls)
def test_an_alignment_shows_every_step_once(old, new):
    recorded, candidate = run(*old), run(*new)
    rows = align(recorded, candidate)
    assert [row.recorded for row in rows if row.recorded] == recorded.steps
    shown = sorted(row.candidate.index for row in rows if row.candidate)
    assert shown == [step.index for step in candidate.steps]


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        ((GET, THINK, REFUND), ["diverged", "equivalent", "equivalent"]),
        ((GET, FIND, REFUND), ["diverged", "diverged", "equivalent"]),
        ((REFUND, GET), ["diverged", "diverged", "equivalent"]),
        ((GET, REFUND, REFUND), ["diverged", "diverged", "diverged"]),
        ((GET,), ["diverged", "diverged", "diverged"]),
        (([GET, REFUND],), ["diverged", "equivalent", "equivalent"]),
        (((*GET, "other"), REFUND), ["diverged", "equivalent", "equivalent"]),
    ],
)
def test_what_counts_at_each_level(candidate, expected):
    assert verdicts(run(GET, REFUND), run(*candidate)) == expected


def test_equal_calls_do_not_overtake_each_other():
    result = diff_runs(tools(THINK, REFUND, THINK, REFUND), tools(REFUND, THINK, REFUND, THINK))
    assert {(d.recorded, d.type) for d in result.divergences} == {
        ('["think","refund"]', "order_changed")
    }


def test_a_call_that_moves_past_many_is_one_change_of_order():
    result = diff_runs(tools(GET, FIND, THINK, REFUND), tools(REFUND, GET, FIND, THINK))
    assert listed(result) == [("order_changed", 1, "get")]


def test_the_order_in_which_a_model_lists_parallel_calls_is_no_difference():
    get, find = (*GET, "an order"), (*FIND, "a list")
    assert diff_runs(run([get, find]), run([find, get])).verdict == "identical"


def test_a_second_change_of_the_requests_is_listed_where_it_begins():
    def asking(system, late_temperature):
        made = Script()
        made.messages[0] = {"role": "system", "content": system}
        for temperature in (0, 0, 0, late_temperature, late_temperature):
            made.model("Hm.", temperature=temperature)
        return made.end().run

    result = diff_runs(asking("Be kind.", 0), asking("Be brief.", 1))
    assert [(d.step, d.path) for d in result.divergences] == [
        (1, "/messages/0/content"),
        (4, "/temperature"),
    ]


def test_parallel_branches_may_begin_in_any_order():
    def parallel(*names):
        made = Script()
        steps = [made.begin(name, {}, branch=name, branch_seq=1) for name in names]
        for step in steps:
            made.finish(step)
        return made.end().run

    assert diff_runs(parallel("a", "b", "c"), parallel("c", "a", "b")).verdict == "identical"


def test_a_write_that_failed_has_no_effect():
    failed = ("refund", {"id": 1, "amount": 5}, "Error: too little")
    assert diff_runs(run(REFUND), run(failed, REFUND), "effects").verdict == "diverged"
    assert verdicts(run(REFUND), run(failed, REFUND), options=FAILURES)[2] == "equivalent"
    assert verdicts(run(failed, REFUND), run(REFUND), options=FAILURES)[2] == "equivalent"


def test_the_same_write_that_took_effect_in_only_one_run_counts():
    assert verdicts(run(REFUND), run((*REFUND, "Error: no")), options=FAILURES)[2] == "diverged"


def test_a_write_with_no_recorded_outcome_counts_as_having_taken_effect():
    decided = Script().model(calls=[GET]).tool(*GET).model(calls=[CANCEL]).end("Done.")
    result = diff_runs(run(GET), decided.run, "effects")
    assert [(d.type, d.tool) for d in result.divergences if d.counts] == [("tool_added", "cancel")]

    in_flight = script(GET)
    in_flight.begin(*CANCEL, effect="write")
    assert diff_runs(run(GET), in_flight.end("Done.").run, "effects").verdict == "diverged"
    assert diff_runs(run(GET, CANCEL), decided.run, "effects").verdict == "equivalent"


def test_a_reworded_answer_is_equivalent_but_unchecked():
    result = diff_runs(run(said="I refunded $10."), run(said="10 dollars are back."), "decisions")
    assert (result.verdict, result.event.unchecked_texts) == ("equivalent", 1)


def test_another_number_in_the_final_answer_counts_whatever_the_judge_says():
    old, new = run(said="I refunded $10."), run(said="I refunded $11.")
    assert verdicts(old, new, judge=lambda a, b: True) == ["diverged", "diverged", "equivalent"]


def test_without_an_output_the_last_text_is_the_answer():
    old, new = script(said="It is 10.").end(None), script(THINK, said="It is 11.").end(None)
    assert diff_runs(old.run, new.run, "decisions").verdict == "diverged"


def test_a_generator_that_yields_a_models_text_gives_prose():
    old, new = run(said="Hi there", output=["Hi ", "there"]), run(said="Hello", output=["Hello"])
    assert diff_runs(old, new, "decisions").verdict == "equivalent"


def test_a_judge_reads_every_text_once_and_its_rulings_are_marked():
    asked = []

    def judge(recorded, candidate):
        asked.append((recorded, candidate))
        return "rm" not in candidate

    old = Script().model("ls").model("Done.").end("Done.")
    new = Script().model("rm -r").model("Finished.").end("Finished.")
    result = diff_runs(old.run, new.run, "decisions", judge=judge)
    assert asked == [("ls", "rm -r"), ("Done.", "Finished.")]
    assert [(d.step, d.model_judged) for d in result.divergences if d.counts] == [(1, True)]
    assert (result.event.model_judged, result.event.unchecked_texts) == (True, 0)


@pytest.mark.parametrize("judge", [lambda a, b: 1 / 0, lambda a, b: "no", lambda a, b: None])
def test_a_judge_that_gives_no_ruling_leaves_the_run_unjudged(judge):
    result = diff_runs(run(said="Yes."), run(said="Sure."), "decisions", judge=judge)
    assert (result.verdict, result.reason.partition(":")[0]) == ("unjudged", "the judge failed")


@pytest.mark.parametrize("form", [lambda value: value, json.dumps])
def test_a_structured_output_is_compared_by_field(form):
    def answered(**fields):
        return run(output=form(fields))

    ignoring = ReplayOptions(rules=Rules(ignore=("why",)))
    old = answered(ok=True, why="a")
    assert diff_runs(old, answered(ok=True, why="b"), options=ignoring).verdict == "identical"
    (one,) = diff_runs(old, answered(ok=1, why="b"), "decisions", options=ignoring).divergences
    assert (one.type, one.path, one.recorded, one.candidate) == (
        "output_changed",
        "/ok",
        "true",
        "1",
    )
    assert one.counts


def test_an_output_of_another_type_differs_under_exact():
    typed = script()
    typed.journal.end(Ending("ok", Stored("1.5", {"": "decimal"})))
    assert verdicts(typed.run, run(output="1.5")) == ["diverged", "equivalent", "equivalent"]


def test_another_input_is_the_first_divergence():
    result = diff_runs(Script().model("a").end().run, Script(question="Hi").model("a").end().run)
    assert [(d.step, d.path) for d in result.divergences] == [(0, "/question")]


def test_failures_compare_by_type_and_under_exact_by_message():
    old, new = script(GET).fail("order 1"), script(GET).fail("order 2")
    assert verdicts(old.run, new.run) == ["diverged", "equivalent", "equivalent"]
    assert verdicts(old.run, run(GET)) == ["diverged"] * 3
    assert verdicts(script(REFUND).fail("a").run, script().fail("b").run) == ["diverged"] * 3


def failing_call(made, status):
    body = json.dumps({"model": "m", "messages": made.messages}).encode()
    step = made.journal.call(ModelInvocation("openai-chat", Request("POST", "", body)))
    made.journal.answer(step, Outcome("failed", response=Response(status, b"{}")))
    return made


@pytest.mark.parametrize(("status", "verdict"), [(503, "unjudged"), (400, "diverged")])
def test_a_run_that_a_provider_outage_ended_has_not_diverged(status, verdict):
    broken = failing_call(Script().model(calls=[GET]).tool(*GET), status).fail()
    assert verdicts(run(GET, REFUND), broken.run, options=FAILURES)[1:] == [verdict] * 2


def test_steps_inside_tools_are_compared_when_both_runs_made_them():
    def delegating(said):
        made = Script()
        outer = made.begin("delegate")
        return made.model(said, parent=outer.index).finish(outer).end().run

    assert listed(diff_runs(delegating("a"), delegating("b"))) == [("text_changed", 2, None)]


def test_values_are_cut_at_16_kib_and_flagged():
    (one,) = diff_runs(tools(("get", {"id": "é" * 20_000})), tools(GET)).divergences
    assert (one.truncated, one.candidate) == (True, "1")
    assert 16 * 1024 - 2 < len(one.recorded.encode()) <= 16 * 1024


def test_a_missing_event_is_never_the_candidates_fault():
    events = run(GET, REFUND).events
    gapped = fold(events[:3] + events[4:])
    assert verdicts(gapped, run(CANCEL)) == verdicts(run(CANCEL), gapped) == ["unjudged"] * 3
    assert diff_runs(gapped, gapped).reason == "incomplete recording: event 3 is missing"


def altered(recorded, kind, **fields):
    first = next(event for event in recorded.events if event.kind == kind)
    return fold(e.model_copy(update=fields) if e is first else e for e in recorded.events)


# Too deep to compare, but not to parse. From 3.12 on, a level takes one frame and not two.
DEEP = 600 if sys.version_info < (3, 12) else 1100
LOST = {"/id": "opaque:a socket"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Script().end().run, "no steps"),
        (lambda: altered(tools(GET), "call", types=LOST), "a value could not be stored"),
        (lambda: altered(tools(GET), "run_started", types=LOST), "a value could not be stored"),
        (lambda: altered(tools(GET), "run_ended", types=LOST), "a value could not be stored"),
        (lambda: altered(tools(GET), "response", types=LOST), "a value could not be stored"),
        (lambda: altered(tools(GET), "response", status="too_large"), "too large"),
        (lambda: tools(("get", {"id": json.loads("[" * DEEP + "]" * DEEP)})), "too large"),
    ],
)
def test_what_the_log_lacks_is_never_identical(spoil, cause):
    result = diff_runs(spoil(), spoil())
    assert (result.verdict, result.reason.partition(":")[0]) == ("unjudged", cause)


def test_an_ignored_argument_need_not_be_storable():
    spoilt = altered(tools(GET), "call", types=LOST, ignore=("id",))
    assert diff_runs(spoilt, tools(("get", {"id": 2}))).verdict == "identical"


def test_a_request_that_cannot_be_rebuilt_is_unjudged():
    result = diff_runs(altered(run(), "call", digest=b"wrong"), run())
    assert (result.verdict, result.reason.partition(":")[0]) == ("unjudged", "corrupt run")


@pytest.mark.parametrize(("key", "verdict"), [("one", "diverged"), ("two", "unjudged")])
def test_placeholders_are_comparable_only_under_one_key(key, verdict):
    def redacted(placeholder, key):
        made = tools(("refund", {"card": f"[redacted:{placeholder:0>16}]"}))
        return altered(made, "run_started", details=json.dumps({"redaction_key": key}))

    assert verdicts(redacted("aa11", "one"), redacted("bb22", key)) == [verdict] * 3


def test_an_unknown_level_is_refused():
    with pytest.raises(UsageError, match="exact, decisions or effects"):
        diff_runs(run(), run(), "loose")
