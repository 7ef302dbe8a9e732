"""Every SDK, sync and async: what is recorded, and that it replays with the server gone."""

import json
import threading

import pytest

from replay_engine import replay_run
from tests.support.model_answers import render
from tests.support.model_server import Raw, Say, fail
from tests.support.sdks import SDKS, asker

pytestmark = pytest.mark.parametrize("sdk", SDKS, ids=lambda sdk: sdk.name)

SAID = Say("Grüße!", revision="m-1")


def until_first_delta(seen, then=lambda rest: [], cut=False):
    """The stream up to its first text, and whatever `then` makes of the rest."""
    raw = render(Say("abcd"), seen.path, seen.json)
    upto = next(i for i, chunk in enumerate(raw.body) if b'"ab"' in chunk) + 1
    return Raw([*raw.body[:upto], *then(raw.body[upto:])], headers=raw.headers, cut=cut)


def assert_replays(run, agent, server):
    server.stop()
    result = replay_run(run, agent)
    assert (result.verdict, result.reason, result.candidate.output) == (
        "identical",
        None,
        run.output,
    )


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_an_answer_is_recorded_and_replayed(sdk, stream, model_server, record_run, monkeypatch):
    model_server.script = [SAID]
    agent = asker(sdk, stream=stream)
    run = record_run(agent)

    [step], [seen] = run.steps, model_server.requests
    assert run.output == (["Grü", "ße!"] if stream else ["Grüße!"])
    assert (step.provider, step.status, step.model, step.text) == (
        sdk.provider,
        "ok",
        "m",
        "Grüße!",
    )
    assert (step.usage.input, step.usage.output) == (11, 7)
    assert step.body == seen.body
    assert step.answer.body == b"".join(render(SAID, seen.path, seen.json).chunks())
    assert sum(step.answer.pieces) == (len(step.answer.body) if stream else 0)
    assert (step.answer.first_byte_us is not None) == stream
    for name, key in model_server.environment.items():
        if "KEY" in name:
            assert key not in repr(run.events)
            monkeypatch.setenv(name, "another")
    assert_replays(run, agent, model_server)


def test_a_stream_reaches_the_agent_before_it_ends(sdk, model_server, record_run):
    # The server holds back the rest until the agent has seen the beginning.
    has_seen = threading.Event()
    model_server.script = lambda seen: until_first_delta(seen, lambda rest: [has_seen, *rest])
    run = record_run(asker(sdk, stream=True, on_delta=has_seen.set))
    assert (run.output, run.steps[0].status) == (["ab", "cd"], "ok")


# The agent drops the stream on purpose, and boto3 then leaves its socket to the collector.
@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
def test_a_stream_left_early_is_kept_and_cannot_be_read_further(sdk, model_server, record_run):
    never = threading.Event()
    model_server.script = lambda seen: until_first_delta(seen, lambda rest: [never])
    agent = asker(sdk, stream=True, take=1)
    run = record_run(agent)
    never.set()

    assert (run.output, run.steps[0].status, run.steps[0].text) == (["ab"], "abandoned", "ab")
    assert_replays(run, agent, model_server)
    greedy = replay_run(run, asker(sdk, stream=True))
    assert greedy.verdict == "unjudged"
    assert "stopped reading" in greedy.reason


@pytest.mark.parametrize("dropped", [False, True], ids=["ended cleanly", "dropped"])
def test_a_cut_stream_breaks_off_the_same_way(sdk, dropped, model_server, record_run):
    model_server.script = lambda seen: until_first_delta(seen, cut=dropped)
    agent = asker(sdk, stream=True)
    run = record_run(agent)

    [step] = run.steps
    assert (step.status, step.text, step.error is not None) == ("cut", "ab", dropped)
    assert run.output[-1].endswith("Error") or not dropped
    assert_replays(run, agent, model_server)


@pytest.mark.parametrize(
    "answer", [fail(400), fail(503), Raw(cut=True)], ids=["400", "503", "drop"]
)
def test_a_failure_replays_as_the_sdks_own_exception(sdk, answer, model_server, record_run):
    model_server.script = lambda seen: answer
    # Without retry options, genai waits for seconds before a retry of its own.
    agent = asker(sdk, retries=int(answer.cut and sdk.name == "genai-async"))
    run = record_run(agent)

    assert {(step.status, step.is_decision) for step in run.steps} == {("failed", False)}
    assert run.output[0].endswith(("Error", "Exception"))
    assert_replays(run, agent, model_server)


def test_retries_replay_in_order_without_sleeping(sdk, model_server, record_run, naps):
    model_server.script = [fail(429, retry_after="30"), fail(503), SAID]
    agent = asker(sdk, retries=2)
    run = record_run(agent)

    assert [(step.answer.http_status, step.retried, step.is_decision) for step in run.steps] == [
        (429, True, False),
        (503, True, False),
        (200, False, True),
    ]
    assert len(naps) == 2, "a recording must wait as the SDK wishes"
    naps.clear()
    assert_replays(run, agent, model_server)
    assert naps == []


@pytest.fixture
def naps(monkeypatch):
    """The waits that an SDK's retry loop asks for. None of them is really waited."""
    import asyncio
    import sys
    import time

    import anyio

    asked = []

    def noting(sleep):
        def noted(seconds, *args):
            frame = sys._getframe(1)
            if not frame.f_globals["__name__"].endswith(
                ("backoff", "tenacity.nap", "tenacity.asyncio")
            ):
                return sleep(seconds, *args)
            asked.extend([seconds] if seconds else [])
            return sleep(0)

        return noted

    for module in (time, asyncio, anyio):
        monkeypatch.setattr(module, "sleep", noting(module.sleep))
    return asked


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_live_replay_sends_a_changed_request_the_agents_way(
    sdk, stream, model_server, record_run
):
    model_server.script = [SAID, Say("Hello!")]
    agent = asker(sdk, stream=stream)
    run = record_run(agent)
    result = replay_run(run, agent, mode="live", model="longer-name", set={"temperature": 1})

    assert "".join(result.candidate.output) == "Hello!"
    recorded, live = model_server.requests
    assert "longer-name" in live.target + json.dumps(live.json)
    assert b'"temperature":1' in live.body
    assert live.headers.keys() == recorded.headers.keys()
    if sdk.provider == "bedrock":
        assert live.headers["authorization"] == signature_of(live, model_server)


def signature_of(seen, server):
    """The signature that AWS would expect of a request."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    given = seen.headers["authorization"]
    names = given.partition("SignedHeaders=")[2].partition(",")[0].split(";")
    request = AWSRequest(
        "POST", server.url + seen.target, {n: seen.headers[n] for n in names}, seen.body
    )
    request.context["timestamp"] = seen.headers["x-amz-date"]
    keys = (server.environment[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    signer = SigV4Auth(Credentials(*keys), "bedrock", "us-east-1")
    signed = signer.string_to_sign(request, signer.canonical_request(request))
    return given.rpartition("=")[0] + "=" + signer.signature(signed, request)
