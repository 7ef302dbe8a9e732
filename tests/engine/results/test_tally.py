import json
import tracemalloc

import pytest

from replay_engine.results.answers import answer, exit_code
from replay_engine.results.tally import Tally
from replay_engine.schemas.results import Divergence, Summary, Verdict


def divergence(run, attempt="a", **fields):
    defaults = {"step": 4, "type": "arguments_changed", "tool": "refund", "effect": "write"}
    defaults |= {"path": "/amount", "recorded": "10", "candidate": "9999", "counts": True}
    ids = {"replay_id": "r", "timestamp_us": 1, "run_id": run, "attempt_id": run + attempt}
    return Divergence(**ids | defaults | fields)


def attempt(run, verdict, *divergences, attempt="a", **fields):
    """The events of an attempt. Each divergence is given as its fields."""
    ids = {"replay_id": "r", "timestamp_us": 1, "run_id": run, "attempt_id": run + attempt}
    return [
        *(divergence(run, attempt, **one) for one in divergences),
        Verdict(**ids | fields, name="support", verdict=verdict, divergences=len(divergences)),
    ]


def tally(*attempts):
    folded = Tally("r")
    for events in attempts:
        for event in events:
            folded.add(event)
    return folded


def test_the_first_verdict_that_is_not_unjudged_stands():
    folded = tally(
        attempt("1", "unjudged", {"counts": False}, reason="budget: spent", decisions=9),
        attempt("1", "identical", attempt="b", decisions=3),
        attempt("1", "diverged", {}, attempt="c"),
        attempt("1", "unjudged", attempt="d"),
    )
    summary = folded.summary()
    assert (summary.runs, summary.identical, summary.unjudged, summary.decisions) == (1, 1, 0, 3)
    assert (folded.groups(), folded.unjudged(), folded.settled("1")) == ([], [], True)


def test_of_unjudged_verdicts_the_latest_stands():
    folded = tally(
        attempt("1", "unjudged", reason="budget: spent"),
        attempt("1", "unjudged", attempt="b", reason="provider error: HTTP 500"),
        attempt("2", "unjudged", reason="provider error: HTTP 503"),
    )
    assert [(g.cause, g.runs) for g in folded.unjudged()] == [("provider error", 2)]
    assert not folded.settled("1")


def test_an_attempt_that_is_delivered_twice_stands_once():
    events = attempt("1", "diverged", {}, {"path": "/id"})
    folded = Tally("r")
    stood = [s for event in [events[0], *events, *events] if (s := folded.add(event))]
    assert [current.events() for current in stood] == [events]


def test_runs_are_grouped_by_the_first_divergence_that_counts_with_writes_first():
    listed = {"type": "request_changed", "tool": None, "counts": False}
    read = {"tool": "get", "effect": "read", "path": "/id"}
    folded = tally(
        *(attempt(f"r{n}", "diverged", read | {"candidate": str(n), "step": n}) for n in (1, 2, 3)),
        *(attempt(f"w{n}", "diverged", listed, {}) for n in range(2)),
    )
    assert [(group.runs, group.title) for group in folded.groups()] == [
        (2, "refund.amount 10 → 9999 at step 4"),
        (3, "get.id changed"),
    ]


@pytest.mark.parametrize(("effect", "suggested"), [("read", True), ("write", False)])
def test_misses_that_cluster_on_one_argument_suggest_ignoring_it(effect, suggested):
    miss = {"tool": "search", "effect": effect, "path": "/query", "missed": True}
    notes = tally(*(attempt(str(n), "diverged", miss) for n in range(3))).summary().notes
    assert any('"search" = { ignore = ["query"] }' in note for note in notes) is suggested


@pytest.mark.parametrize(
    ("attempts", "word", "code"),
    [
        ([], "cannot tell", 3),
        ([attempt("1", "identical"), attempt("2", "equivalent")], "safe", 0),
        ([attempt("1", "equivalent", unchecked_texts=1)], "cannot tell", 0),
        ([attempt("1", "identical"), attempt("2", "unjudged")], "cannot tell", 3),
        ([attempt("1", "diverged", {}), attempt("2", "unjudged")], "changed", 1),
    ],
)
def test_the_answer_and_the_exit_code(attempts, word, code):
    folded = tally(*attempts)
    assert (answer(folded.summary()).word, exit_code(folded.summary())) == (word, code)


def test_a_total_cost_is_given_only_if_every_run_has_a_price():
    priced = attempt("1", "identical", candidate_input_tokens=5, candidate_cost=0.5)
    assert tally(priced).summary().candidate_cost == 0.5
    summary = tally(priced, attempt("2", "identical", candidate_input_tokens=5)).summary()
    assert (summary.candidate_input_tokens, summary.candidate_cost) == (10, None)


def test_a_record_that_cannot_be_decoded_leaves_no_answer():
    assert exit_code(tally(attempt("1", "identical")).summary(undecodable=1)) == 3


def samples(*candidates):
    return json.dumps(
        [{"candidate": labels, "control": [0] * len(labels)} for labels in candidates]
    )


def test_with_repeats_the_test_decides_and_not_one_unlucky_run():
    unlucky = attempt("0", "diverged", {"consistent": True}, samples=samples([1, 1, 1]))
    noise = json.dumps([{"candidate": [0, 0, 0], "control": [0, 1, 0]}] * 2)
    noisy = attempt("1", "equivalent", samples=noise)
    summary = tally(unlucky, noisy).summary()
    assert (summary.diverged, summary.changed, exit_code(summary)) == (1, False, 0)
    assert "1 run changed in every sample" in answer(summary).reasons[-1]
    assert (summary.candidate_rate[0], summary.control_rate[0]) == pytest.approx((1 / 3, 2 / 9))


def test_with_repeats_what_the_agents_own_code_changed_is_no_noise():
    summary = tally(attempt("0", "diverged", {}, samples="[]")).summary()
    assert (summary.changed, summary.p_value, exit_code(summary)) == (True, 1, 1)


def test_no_remedy_is_offered_for_what_an_outage_caused():
    summary = tally(attempt("0", "unjudged", samples="[]", unchecked_texts=1)).summary()
    assert answer(summary).reasons == (
        "1 of 1 run could not be judged.",
        "No judge read 1 reworded text.",
    )


def test_too_few_samples_give_no_answer():
    summary = tally(attempt("0", "identical", samples=samples([0], [0]))).summary()
    assert (summary.too_few_samples, summary.changed, exit_code(summary)) == (True, False, 3)


def test_a_summary_that_is_read_before_its_verdicts_still_ends_the_replay():
    summary = Summary(replay_id="r", timestamp_us=5, skipped=2)
    folded = tally([summary], attempt("1", "unjudged"))
    assert (folded.ended, folded.summary().skipped) == (summary, 2)
    folded.add(attempt("1", "identical", attempt="b", timestamp_us=9)[0])
    assert folded.ended is None


def test_a_tally_keeps_a_few_hundred_bytes_of_each_run():
    folded = Tally("r")
    tracemalloc.start()
    for n in range(2000):
        for event in attempt(f"{n:036}", "diverged", {"candidate": str(n) * 500}):
            folded.add(event)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size / 2000 < 500
