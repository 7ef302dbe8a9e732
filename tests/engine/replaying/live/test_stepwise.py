import itertools
import json
import threading

import pytest

from replay_engine import agent, list_runs, load_run, model, replay_run
from replay_engine.calls import Ending, ModelInvocation, Outcome, Request, Response
from replay_engine.errors import UsageError
from replay_engine.options import ReplayOptions
from replay_engine.replaying.live import preflight
from replay_engine.rules import Rules, ToolRule
from replay_engine.stored import Stored
from tests.support.model_answers import render
from tests.support.model_server import ModelServer, Raw, Say, fail
from tests.support.recording import record
from tests.support.refunds import REVISION, clerk, executed, handle, turn_of
from tests.support.scripted_runs import Script
from tests.support.trajectories import acting_out

both_ways = pytest.mark.parametrize("candidate", [handle, None], ids=["agent", "no agent"])


def stepwise(run, candidate=None, **options):
    return replay_run(run, candidate, "stepwise", **options)


def counted(result):
    return [(d.type, d.step, d.tool) for d in result.divergences if d.counts]


def cause(result):
    return result.verdict, result.reason.partition(":")[0]


def exchanges(*made, answer=None):
    """A run of model calls, each given as its provider, URL and body."""
    script = Script()
    for provider, url, body in made:
        request = Request("POST", url, json.dumps(body).encode())
        step = script.journal.call(ModelInvocation(provider, request))
        said = render(answer or Say("Yes."), url, body).chunks()
        script.journal.answer(step, Outcome(response=Response(200, b"".join(said))))
    return script.end("Yes.").run


def chat(system, model="m", url="/v1/chat/completions"):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
    return "openai-chat", url, {"model": model, "messages": messages}


@both_ways
def test_every_decision_is_compared_and_no_answer_causes_a_miss(refunded, model_server, candidate):
    model_server.script = clerk(
        turn0=Say(calls=[("refund", {"id": "A1", "amount": 1})]), amount=99, text="You get 99."
    )
    result = stepwise(refunded, candidate)
    assert counted(result) == [
        ("tool_changed", 1, "get_order"),
        ("arguments_changed", 3, "refund"),
        ("text_changed", 5, None),
    ]
    assert (result.event.decisions, result.event.compared, executed) == (3, 3, [])
    assert result.candidate.output == refunded.output


@both_ways
def test_the_same_decisions_are_identical(refunded, candidate):
    result = stepwise(refunded, candidate)
    assert (result.verdict, result.event.live_model_calls) == ("identical", 3)


def test_a_rewording_is_unchecked_until_a_judge_reads_it(refunded, model_server):
    model_server.script = clerk(text="10 dollars are on their way.")
    assert stepwise(refunded).event.unchecked_texts == 1
    judged = stepwise(refunded, judge=lambda recorded, candidate: False)
    assert (judged.verdict, judged.event.unchecked_texts) == ("diverged", 0)


@pytest.mark.parametrize(
    ("turns", "verdict"),
    [
        ({"turn0": Say(calls=[("get_order", {"id": "B2"})])}, "equivalent"),
        ({"turn0": Say(calls=[("refund", {"id": "A1", "amount": 10})])}, "equivalent"),
        ({"turn2": Say(calls=[("refund", {"id": "A1", "amount": 10})])}, "diverged"),
        ({"turn1": Say("Are you sure?")}, "diverged"),
        ({"amount": 11}, "diverged"),
    ],
)
def test_under_effects_only_other_writes_count(refunded, model_server, turns, verdict):
    model_server.script = clerk(**turns)
    assert stepwise(refunded, compare="effects").verdict == verdict


def test_under_effects_a_write_that_failed_need_not_be_made(refunded, model_server):
    model_server.script = clerk(turn1=Say("Are you sure?"))
    rules = Rules(tools=(ToolRule("refund", failure="refunded"),))
    assert stepwise(refunded, compare="effects", rules=rules).verdict == "equivalent"


@both_ways
def test_the_control_is_the_recorded_request_on_the_recorded_revision(
    refunded, model_server, candidate
):
    old, new = clerk(), clerk(amount=99)
    model_server.script = lambda seen: (new if seen.json["model"] == "next" else old)(seen)
    result = stepwise(refunded, candidate, model="next", system_prompt="New.", repeat=3)
    controls = [seen.json for seen in model_server.requests if seen.json["model"] != "next"]
    models = [step for step in refunded.steps if step.kind == "model"]
    assert controls == [step.request | {"model": REVISION} for step in models for _ in range(3)]
    assert [(d.step, d.consistent) for d in result.divergences if d.counts] == [(3, True)]
    assert json.loads(result.event.samples)[1] == {
        "step": 3,
        "candidate": [1, 1, 1],
        "control": [0, 0, 0],
    }
    assert (result.event.live_model_calls, result.event.candidate_input_tokens) == (18, 33)


def test_a_flaky_decision_is_listed_and_does_not_count(refunded, model_server):
    amounts = itertools.cycle([10, 99, 10])

    def script(seen):
        flaky = seen.json["model"] == "next" and turn_of(seen) == 1
        return clerk(amount=next(amounts) if flaky else 10)(seen)

    model_server.script = script
    result = stepwise(refunded, model="next", repeat=3)
    flaky = result.divergences[-1]
    assert (result.verdict, flaky.consistent, flaky.counts) == ("equivalent", False, False)
    assert flaky.detail.startswith("1 of 3 candidate samples and 0 of 3 control samples")


def test_a_run_that_was_sampled_in_part_is_unjudged(refunded, model_server):
    old, new = clerk(), clerk(amount=99)
    model_server.script = lambda seen: (new if seen.json["model"] == "next" else old)(seen)
    result = stepwise(refunded, model="next", repeat=3, max_calls=14)
    assert (cause(result), len(model_server.requests)) == (("unjudged", "budget"), 14)


def test_the_samples_of_a_decision_are_in_flight_together(refunded, model_server):
    together = threading.Barrier(6, timeout=30)

    def script(seen):
        together.wait()
        return clerk()(seen)

    model_server.script = script
    assert stepwise(refunded, repeat=3, no_pin=True).verdict == "identical"


def test_an_async_agent_is_sampled_through_its_own_client(model_server):
    from openai import AsyncOpenAI

    @agent
    async def streaming():
        async with AsyncOpenAI() as client:
            stream = await client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": "Hi"}], stream=True
            )
            return "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])

    model_server.script = lambda seen: "It is 4."
    run = record(streaming)
    model_server.script = lambda seen: "It is 5."
    assert counted(stepwise(run, streaming)) == [("text_changed", 1, None)]
    assert replay_run(run, streaming, "live", fork_at=1).candidate.output == "It is 5."


def test_a_local_model_is_sampled_and_never_sent_to_a_provider(model_server):
    answers = iter(["It is 4.", "It is 5."])

    @model
    def tiny(messages):
        return next(answers)

    @agent
    def ask():
        return tiny([{"role": "user", "content": "Hi"}])

    run = record(ask)
    assert counted(stepwise(run, ask)) == [("text_changed", 1, None)]
    assert "local model" in stepwise(run).reason
    assert model_server.requests == []


USER = [{"role": "user", "content": "Hi"}]
FORMATS = [
    chat("Old."),
    ("openai-responses", "/v1/responses", {"model": "m", "instructions": "Old.", "input": "Hi"}),
    (
        "anthropic",
        "/v1/messages",
        {"model": "m", "system": "Old.", "messages": USER, "stream": True},
    ),
    ("gemini", "/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}),
    ("bedrock", "/model/m/converse", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
]


@pytest.mark.parametrize("made", FORMATS, ids=lambda made: made[0])
def test_each_format_is_sent_again_and_never_to_the_host_in_the_log(model_server, made):
    provider, path, body = made
    model_server.script = lambda seen: Say(calls=[("refund", {"amount": 2})])
    with ModelServer() as in_the_log:
        run = exchanges(
            (provider, in_the_log.url + path, body), answer=Say(calls=[("refund", {"amount": 1})])
        )
        result = stepwise(run, model="next", system_prompt="New.")
    (seen,) = model_server.requests
    assert counted(result) == [("arguments_changed", 1, "refund")]
    assert "next" in seen.path or seen.json["model"] == "next"
    assert b"New." in seen.body
    assert {"authorization", "x-api-key", "x-goog-api-key"} & seen.headers.keys()
    assert in_the_log.requests == []


def test_a_redirect_does_not_take_the_key_elsewhere(model_server):
    with ModelServer() as elsewhere:
        model_server.script = [Raw("", 307, {"location": elsewhere.url + "/v1/chat/completions"})]
        result = stepwise(exchanges(chat("Old.")))
    assert (cause(result), elsewhere.requests) == (("unjudged", "provider error"), [])


@pytest.mark.parametrize(
    "effect", [{"conversation": "conv_1"}, {"tools": [{"type": "mcp", "server_label": "crm"}]}]
)
def test_a_request_with_real_effects_is_sent_only_if_allowed(model_server, effect):
    model_server.script = ["Yes."]
    run = exchanges(("openai-responses", "/v1/responses", {"model": "m", "input": "Hi"} | effect))
    assert (cause(stepwise(run)), model_server.requests) == (("unjudged", "refused"), [])
    assert stepwise(run, allow_provider_tools=True).verdict == "identical"


def test_a_background_response_is_asked_for_again_rather_than_polled(model_server):
    script = Script()
    body = {"model": "m", "input": "Hi", "background": True}
    pending = {"id": "resp_1", "object": "response", "status": "queued", "output": []}
    done = render(Say("It is 4."), "/v1/responses", body).chunks()[0]
    for request, answer in (
        (Request("POST", "/v1/responses", json.dumps(body).encode()), json.dumps(pending).encode()),
        (Request("GET", "/v1/responses/resp_1", b""), done),
    ):
        step = script.journal.call(ModelInvocation("openai-responses", request))
        script.journal.answer(step, Outcome(response=Response(200, answer)))
    script.journal.end(Ending("ok", Stored("It is 4.")))
    model_server.script = ["It is 5."]
    assert counted(stepwise(script.run)) == [("text_changed", 2, None)]
    assert [seen.json for seen in model_server.requests] == [{"model": "m", "input": "Hi"}]
    model_server.script = ["It is 4."]
    assert stepwise(script.run, model="next").verdict == "equivalent"


def test_an_imported_call_with_no_prompt_is_not_sent(model_server):
    run = exchanges(("openai-chat", "/v1/chat/completions", {"model": "m", "messages": []}))
    result = stepwise(run, system_prompt="New.")
    assert (result.verdict, model_server.requests) == ("unjudged", [])
    assert "no prompt" in result.reason


def test_only_spares_other_prompts_and_is_required_where_there_are_several(model_server):
    run = exchanges(chat("You are a guardrail."), chat("You handle refunds."))
    with pytest.raises(UsageError, match=r"2 system prompts.*--only"):
        stepwise(run, system_prompt="New.")
    model_server.script = lambda seen: "Yes."
    assert stepwise(run, system_prompt="New.", model="next", only="refunds").event.compared == 2
    sent = [(s.json["model"], s.json["messages"][0]["content"]) for s in model_server.requests]
    assert sent == [("m", "You are a guardrail."), ("next", "New.")]


def test_an_only_that_spares_every_call_is_noticed(refunded):
    def misses(runs, only):
        return preflight.only_matches_nothing(
            runs, ReplayOptions(mode="stepwise", model="next", only=only)
        )

    assert misses([refunded], "no such prompt")
    assert not misses([refunded], "gpt")
    assert not misses([], "no such prompt")


@pytest.mark.parametrize(("only", "noted"), [("refunds", False), ("no such prompt", True)])
def test_a_verdict_says_if_only_spared_all_of_its_run(model_server, only, noted):
    model_server.script = lambda seen: "Yes."
    result = stepwise(exchanges(chat("You handle refunds.")), model="next", only=only)
    assert any("the change may be untested" in note for note in result.event.notes) == noted


def test_a_judge_that_cannot_take_two_texts_is_refused_before_any_call(refunded, model_server):
    with pytest.raises(UsageError, match="must take two texts"):
        stepwise(refunded, judge="json:loads")
    assert model_server.requests == []


def test_the_reason_names_what_the_model_did_and_not_the_request(model_server):
    run = exchanges(chat("You handle refunds."))
    model_server.script = lambda seen: "Put another way."
    result = stepwise(run, model="next")
    assert [one.type for one in result.divergences] == ["request_changed", "text_changed"]
    assert (result.verdict, result.reason.split()[0]) == ("equivalent", "text")


def test_the_estimate_is_what_the_replay_then_spends(refunded, model_server):
    estimate = preflight.estimate([refunded], ReplayOptions(mode="stepwise", repeat=2))
    assert model_server.requests == []
    event = stepwise(refunded, repeat=2).event
    assert (estimate.calls, estimate.input_tokens) == (event.live_model_calls, 4 * 33)
    assert estimate.cost == pytest.approx(4 * event.candidate_cost)
    assert "12 live model calls" in estimate.sentence()
    assert preflight.estimate([refunded], ReplayOptions(mode="stepwise", model="own")).cost is None
    assert preflight.estimate([refunded], ReplayOptions()).calls == 0


@both_ways
def test_a_refused_key_is_neither_tried_again_nor_stored(refunded, model_server, candidate):
    key = model_server.environment["OPENAI_API_KEY"]
    model_server.script = lambda seen: fail(401, f"Incorrect API key: {key}")
    result = stepwise(refunded, candidate, no_pin=True)
    assert (cause(result), len(model_server.requests)) == (("unjudged", "provider error"), 1)
    assert key not in repr([result.events(), result.candidate.events])


def test_every_decision_of_the_real_trajectories_is_compared(recorded_trajectories, model_server):
    log, trajectories = recorded_trajectories.log, recorded_trajectories.trajectories
    model_server.script = acting_out(trajectories.values())
    outcomes = []
    for entry in list_runs(log=log):
        run = load_run(entry.id, log=log)
        event = stepwise(run).event
        turns = trajectories[run.input["case"]].arguments["turns"]
        outcomes.append((event.verdict, event.decisions == event.compared == turns))
        model_server.requests.clear()
    assert outcomes == [("identical", True)] * 220
