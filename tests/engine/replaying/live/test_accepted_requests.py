"""Live requests are ones that real providers accept, and they do put the change to a model."""

import json
import os
import re
import socket
from pathlib import Path

import anthropic
import genai_prices
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from openai import AzureOpenAI

from replay_engine import UsageError, agent, list_runs, load_run, providers, replay_run, tool
from replay_engine.calls import Request
from replay_engine.consumers.text import measured_against, measures
from replay_engine.diffing import prices
from replay_engine.providers.neutral import Usage
from replay_engine.results.answers import answer
from replay_engine.results.tally import Tally
from tests.support.model_server import Raw, Say, fail
from tests.support.recording import record, stored_bytes
from tests.support.refunds import clerk, client, handle
from tests.support.scripted_runs import run_cli

HI = [{"role": "user", "content": "Hi"}]
SECRET = "made-up-secret-0123456789"


def openai():
    return client(os.environ["OPENAI_BASE_URL"])


def chatting(model, **parameters):
    create = openai().chat.completions.create
    return agent(name="a")(lambda: create(model=model, messages=HI, **parameters).model and None)


@tool(effect="read")
def look():
    return 1


def test_a_live_replay_that_asks_no_model_has_no_answer(refunded):
    uncaptured = agent(lambda: look())
    result = replay_run(record(uncaptured), uncaptured, "live", model="new")
    assert result.reason.startswith("no decisions")
    result = replay_run(refunded, handle, "live", base_url="http://127.0.0.1:9/v1")
    assert result.reason.startswith("the model was never asked")


def test_azure_is_asked_by_the_path_or_not_judged(model_server):
    model_server.script = lambda seen: Say("ok", revision="old-1" if "prod" in seen.path else "new")
    with AzureOpenAI(azure_endpoint=model_server.url, api_key="k", api_version="1") as azure:
        run = record(agent(lambda: azure.chat.completions.create(model="prod", messages=HI).id))
    fixed = f"{model_server.url}/openai/deployments/prod"
    result = replay_run(run, None, "stepwise", model="new", base_url=fixed)
    assert result.reason.startswith("the server ignored the model")
    result = replay_run(run, None, "stepwise", model="new", base_url=f"{model_server.url}/openai")
    assert (result.verdict, model_server.requests[-1].path) == (
        "equivalent",
        "/openai/deployments/new/chat/completions",
    )


def chained(prompt, previous=None):
    first = [{"role": "developer", "content": prompt}] if prompt else []
    create = openai().responses.create
    response = create(
        model="m", input=[*first, *HI], **({"previous_response_id": previous} if previous else {})
    )
    create(model="m", previous_response_id=response.id, input="And now?")


def test_a_chained_request_is_sent_with_the_candidate_s_own_history(model_server):
    model_server.script = lambda seen: (
        "cents" if b"cents" in seen.body and b"now" in seen.body else "ok"
    )
    run = record(agent(name="a")(lambda: chained("Use euros.")))
    replay_run(run, lambda: chained("Use euros."), "stepwise")
    assert "previous_response_id" in model_server.requests[-1].json
    replay_run(run, lambda: chained("Use cents."), "stepwise")
    sent = model_server.requests[-1].json
    assert "previous_response_id" not in sent
    assert [item["role"] for item in sent["input"]] == ["developer", "user", "assistant", "user"]
    assert sent["input"][0]["content"] == "Use cents."


def test_a_prompt_that_an_earlier_run_left_with_the_provider_is_not_judged(model_server):
    model_server.script = lambda seen: "ok"
    run = record(agent(lambda: chained(None, "resp_earlier")))
    result = replay_run(run, None, "stepwise", system_prompt="New.")
    assert result.reason.startswith("the prompt was not replaced")


def test_a_model_call_that_leaves_by_allow_host_is_not_judged(model_server):
    def raw(path):
        with socket.create_connection(("127.0.0.1", model_server.port)) as connection:
            connection.sendall(f"POST {path} HTTP/1.1\r\ncontent-length: 0\r\n\r\n".encode())
            connection.recv(1)
        return look()

    for path, verdict in (("/v1/chat/completions", "unjudged"), ("/orders", "identical")):
        candidate = agent(lambda path=path: raw(path))
        assert replay_run(record(candidate), candidate, allow_host="127.0.0.1").verdict == verdict


MCP = {
    "type": "mcp",
    "server_label": "pay",
    "server_url": "https://x.test",
    "authorization": SECRET,
}
POLICY = {"type": "allowlist", "domain_secrets": [{"domain": "x.test", "value": SECRET}]}


@pytest.mark.parametrize(
    "given",
    [
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [MCP]}]},
        {
            "input": [
                {"type": "tool_search_output", "tools": [{"type": "namespace", "tools": [MCP]}]}
            ]
        },
        {"tools": [{"type": "shell", "environment": {"network_policy": POLICY}}]},
        {"tools": [{"type": "code_interpreter", "container": {"network_policy": POLICY}}]},
        {"prompt": {"id": "pmpt_1"}},
    ],
)
def test_hosted_tools_and_their_secrets_are_found_anywhere(model_server, given):
    model_server.script = lambda seen: "ok"
    candidate = agent(lambda: openai().responses.create(model="m", **{"input": "x"} | given).id)
    run = record(candidate)
    assert SECRET.encode() not in stored_bytes(run)
    assert replay_run(run, None, "stepwise").reason.startswith("refused")
    assert len(model_server.requests) == 1
    replay_run(run, candidate, "stepwise", allow_provider_tools=True)
    assert model_server.requests[1].json == model_server.requests[0].json


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_revision_that_cannot_be_asked_for_is_tried_once(model_server, status):
    ok = Say("ok", revision="gpt-4o-2024-08-06")
    model_server.script = lambda seen: ok if seen.json["model"] == "support" else fail(status)
    result = replay_run(record(chatting("support")), None, "stepwise", repeat=4)
    asked = [seen.json["model"] for seen in model_server.requests[1:]]
    assert (result.verdict, asked) == ("identical", [ok.revision, *["support"] * 8])


@pytest.mark.parametrize(
    ("options", "asked"),
    [({}, "openai/gpt-4.1-0414:online"), ({"no_pin": True}, "openai/gpt-4.1:online")],
)
def test_pinning_keeps_a_variant_and_can_be_turned_off(model_server, options, asked):
    model_server.script = lambda seen: Say("ok", revision="openai/gpt-4.1-0414")
    replay_run(record(chatting("openai/gpt-4.1:online")), None, "stepwise", **options)
    assert model_server.requests[-1].json["model"] == asked


@pytest.mark.parametrize("with_agent", [True, False])
def test_betas_are_kept_and_a_header_is_added_but_never_stored(model_server, with_agent):
    @agent
    def ask():
        with anthropic.Anthropic() as api:
            api.beta.messages.create(model="m", max_tokens=9, messages=HI, betas=["context-1"])

    model_server.script = lambda seen: "ok"
    result = replay_run(
        record(ask), ask if with_agent else None, "stepwise", header=f"X-Team: {SECRET}"
    )
    headers = model_server.requests[-1].headers
    assert (headers["anthropic-beta"], headers["x-team"]) == ("context-1", SECRET)
    assert SECRET.encode() not in stored_bytes(result.candidate)


def test_a_control_and_a_changed_request_are_each_signed(model_server):
    signer = SigV4Auth(Credentials("ID", "secret"), "bedrock", "eu-west-1")

    def verifying(seen):
        given = seen.headers["authorization"]
        names = re.search("SignedHeaders=([^,]+)", given)[1].split(";")
        url, headers = model_server.url + seen.target, {n: seen.headers[n] for n in names}
        request = AWSRequest("POST", url, headers, seen.body)
        request.context["timestamp"] = seen.headers["x-amz-date"]
        signed = signer.string_to_sign(request, signer.canonical_request(request))
        ok = Raw({"role": "assistant", "content": [{"type": "text", "text": "ok"}]})
        return ok if given.endswith(signer.signature(signed, request)) else fail(403)

    @agent
    def ask():
        keys = {"aws_access_key": "ID", "aws_secret_key": "secret", "aws_region": "eu-west-1"}
        with anthropic.AnthropicBedrock(base_url=model_server.url, **keys) as api:
            api.messages.create(model="eu.anthropic.m-v1:0", max_tokens=9, messages=HI)

    model_server.script = verifying
    result = replay_run(record(ask), ask, "stepwise", system_prompt="New.", repeat=2)
    assert (result.verdict, len(model_server.requests)) == ("equivalent", 5)


def test_the_recorded_region_is_kept():
    url = "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse"
    environ = {"AWS_BEARER_TOKEN_BEDROCK": "k", "AWS_REGION": "us-east-1"}
    assert providers.addressed("bedrock", Request("POST", url, b"{}"), environ=environ).url == url


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        ("openai-chat", "https://mine.openai.azure.com/openai/v1/chat/completions"),
        ("openai-chat", "https://bedrock-mantle.eu-west-1.api.aws/v1/chat/completions"),
        (
            "gemini",
            "https://aiplatform.googleapis.com/v1/publishers/google/models/m:generateContent",
        ),
    ],
)
def test_a_cloud_s_request_is_not_sent_to_the_model_s_maker_unasked(provider, url):
    environ = {"OPENAI_API_KEY": "k", "GEMINI_API_KEY": "k"}
    with pytest.raises(UsageError, match=r"was recorded on .* --base-url"):
        providers.addressed(provider, Request("POST", url, b"{}"), environ=environ)


@pytest.mark.parametrize(
    ("model", "signed"), [("gemini-3-pro", [1, 0]), ("gemini-2.5-pro", [0, 0])]
)
def test_gemini_3_gets_a_placeholder_for_a_call_that_it_did_not_sign(model, signed):
    body = {"contents": [{"role": "model", "parts": [{"functionCall": {"name": n}} for n in "ab"]}]}
    request = Request("POST", f"/v1beta/models/{model}:generateContent", json.dumps(body).encode())
    sent = json.loads(providers.adapted("gemini", request, written_for_another=False).body)
    assert ["thoughtSignature" in part for part in sent["contents"][0]["parts"]] == signed


@pytest.mark.parametrize(
    ("recorded", "options", "sent"),
    [
        ("max_completion_tokens", {"set": {"max_tokens": 5}}, {"max_completion_tokens": 5}),
        ("max_tokens", {"set": {"max_completion_tokens": 5}}, {"max_completion_tokens": 5}),
        ("max_tokens", {"model": "gpt-5"}, {"max_completion_tokens": 9}),
        ("max_tokens", {"model": "llama"}, {"max_tokens": 9}),
    ],
)
def test_the_token_limit_has_one_spelling(model_server, recorded, options, sent):
    model_server.script = lambda seen: "ok"
    replay_run(record(chatting("m", **{recorded: 9})), None, "stepwise", **options)
    assert {k: v for k, v in model_server.requests[-1].json.items() if "max" in k} == sent


def imported_span(given):
    def said(role):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": "ok"}]}])

    attributes = {"operation.name": "chat", "request.model": "o4-mini", **given}
    attributes |= {"input.messages": said("user"), "output.messages": said("assistant")}
    listed = [{"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in attributes.items()]
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "chat", "attributes": listed}
    Path("t.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    run_cli("import", "t.json")
    return load_run(next(list_runs()).id)


def test_an_imported_span_is_sent_with_its_settings(model_server):
    model_server.script = ["ok"]
    run = imported_span({"request.max_tokens": "20", "request.reasoning.level": "low"})
    assert replay_run(run, None, "stepwise").verdict == "identical"
    sent = model_server.requests[0].json
    assert (sent["max_completion_tokens"], sent["reasoning_effort"]) == (20, "low")


def test_an_imported_span_without_its_history_is_not_sent(model_server):
    result = replay_run(imported_span({"request.previous_response.id": "resp_1"}), None, "stepwise")
    assert result.reason.startswith("incomplete recording: the source has no earlier turns")
    assert model_server.requests == []


@pytest.mark.parametrize(
    ("name", "seller"),
    [("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"), ("openai/gpt-4.1", "openrouter")],
)
def test_a_price_is_the_seller_s_and_includes_cache_writes(name, seller):
    usage = genai_prices.Usage(input_tokens=1000, cache_write_tokens=900, output_tokens=10)
    listed = genai_prices.calc_price(usage, name, provider_id=seller).total_price
    assert prices.cost(Usage(1000, 0, 10, 900), name) == float(listed)


def test_a_local_model_has_no_price():
    assert prices.cost(Usage(1000, 0, 10), "deepseek-r1:8b") is None


def test_with_repeat_the_candidate_is_measured_against_the_control(model_server):
    model_server.script = [Say("ok", tokens=(10, 1)), *[Say("ok", tokens=(50, 5))] * 4]
    tally = Tally()
    tally.add(replay_run(record(chatting("m")), None, "stepwise", repeat=2).event)
    summary = tally.summary()
    assert (summary.recorded_input_tokens, measured_against(summary)) == (10, "control")
    assert measures(summary)[0][1:3] == ("50", "50")


def test_one_sample_that_differs_may_be_noise(refunded, model_server):
    model_server.script = clerk(amount=9999)
    tally = Tally()
    for event in replay_run(refunded, None, "stepwise").events():
        tally.add(event)
    assert "may be the model's own noise" in answer(tally.summary()).reasons[-1]
