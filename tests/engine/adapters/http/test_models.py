"""Model calls on the wire, whichever SDK makes them."""

import asyncio
import gzip
import hashlib
import importlib
import itertools
import json
import os
import threading
import zlib
from contextlib import closing
from pathlib import Path

import httpx
import httpx2
import pytest
import requests
import urllib3

from replay_engine import (
    RecordingError,
    agent,
    configure,
    flush,
    list_runs,
    load_run,
    providers,
    replay_run,
    tool,
)
from replay_engine.adapters.http import tap
from replay_engine.adapters.registry import install
from tests.support.model_answers import render
from tests.support.model_server import Raw, Say, fail
from tests.support.sdks import SDKS
from tests.support.wait import PATIENCE_S

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
STREAM = render(Say("Grüße, " * 50), "/chat/completions", CHAT | {"stream": True}).body


@pytest.fixture(scope="module")
def client():
    with httpx2.Client() as client:
        yield client


def test_every_real_exchange_replays_byte_for_byte(real_exchanges, client, model_server):
    files = {
        file: list(group) for file, group in itertools.groupby(real_exchanges, lambda e: e.file)
    }
    model_server.script = [exchange.served() for exchange in real_exchanges]

    @agent
    def resend(file):
        responses = [
            client.request(e.method, model_server.url + e.target, content=e.request)
            for e in files[file]
        ]
        return [[r.status_code, hashlib.sha256(r.content).hexdigest()] for r in responses]

    Path("pyproject.toml").write_text('[tool.replay-engine.tools]\n"*" = { effect = "none" }')
    configure(strict=True)
    for file in files:
        resend(file)
    assert flush(PATIENCE_S)
    runs = {run.input["file"]: run for run in (load_run(entry.id) for entry in list_runs())}
    assert runs.keys() == files.keys()
    model_server.stop()
    for file, run in runs.items():
        for step, exchange in zip(run.steps, files[file], strict=True):
            assert (step.kind, step.answer.body) == ("model", exchange.response), file
            # The only change made to a request is to hide what logs in to a hosted MCP server.
            hidden = step.request and providers.without_credentials(
                step.provider, json.loads(exchange.request)
            )
            assert step.body == exchange.request or b"<credential>" in step.body, file
            assert step.request == hidden, file
        result = replay_run(run, resend)
        sent = [[e.status, hashlib.sha256(e.response).hexdigest()] for e in files[file]]
        assert (result.verdict, result.candidate.output) == ("identical", sent), file


@pytest.mark.parametrize(
    "hook",
    [
        "httpx:Client._transport_for_url",
        "httpx:AsyncClient._transport_for_url",
        "httpx2:Client._transport_for_url",
        "httpx2:AsyncClient._transport_for_url",
        "requests.adapters:HTTPAdapter.send",
        "botocore.endpoint:Endpoint._send",
        "botocore.endpoint:Endpoint.create_request",
        "aiohttp.client:BaseConnector.connect",
        "aiohttp.client:ClientResponse.start",
    ],
)
def test_canary_each_private_hook_exists_and_is_wrapped_once(hook):
    install()
    install()
    module, _, path = hook.partition(":")
    owner, name = path.split(".")
    wrapper = getattr(getattr(importlib.import_module(module), owner), name)
    assert "adapters/" in wrapper.__code__.co_filename
    assert "adapters/" not in wrapper.__wrapped__.__code__.co_filename


def test_outside_a_run_a_client_has_its_own_transport(client):
    install()
    assert client._transport_for_url(httpx2.URL("http://127.0.0.1")) is client._transport


def compressed(encoding, chunks):
    """Each chunk flushed, as a server that streams does."""
    if encoding == "br":
        import brotli

        packer = brotli.Compressor()
        return [packer.process(chunk) + packer.flush() for chunk in chunks] + [packer.finish()]
    if encoding == "zstd":
        import zstandard

        packer, flush = zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
    else:
        packer, flush = zlib.compressobj(wbits=31 if encoding == "gzip" else 15), zlib.Z_SYNC_FLUSH
    return [packer.compress(chunk) + packer.flush(flush) for chunk in chunks] + [packer.flush()]


@pytest.mark.parametrize("take", [None, 2], ids=["whole", "left early"])
@pytest.mark.parametrize("library", [httpx, httpx2, requests], ids=lambda module: module.__name__)
@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd"])
def test_a_compressed_stream_is_stored_decoded(encoding, library, take, model_server, record_run):
    if library is requests and encoding == "zstd" and urllib3.__version__.startswith("1."):
        pytest.skip("urllib3 1.26 neither asks for zstd nor decodes it")
    headers = {"content-encoding": encoding, "content-type": "text/event-stream"}
    model_server.script = [Raw(compressed(encoding, STREAM), headers=headers)]
    url = model_server.url + "/chat/completions"

    @agent
    def read():
        if library is requests:
            with requests.post(url, json=CHAT, stream=True) as response:
                return list(itertools.islice(response.iter_content(None), take))
        with library.stream("POST", url, json=CHAT, verify=False) as response:
            return list(itertools.islice(response.iter_bytes(), take))

    run = record_run(read)
    [step] = run.steps
    assert (step.status, step.answer.body) == (
        "abandoned" if take else "ok",
        b"".join(STREAM[:take]),
    )
    assert step.answer.pieces == tuple(map(len, STREAM[:take]))
    assert replay_run(run, read).verdict == "identical"


@pytest.mark.parametrize("take", [None, 2], ids=["whole", "left early"])
def test_a_stream_that_the_agent_reads_undecoded_is_stored_decoded(take, model_server, record_run):
    headers = {"content-encoding": "gzip", "content-type": "text/event-stream"}
    # The first piece is a part of gzip's header, and decodes to nothing.
    first, *rest = compressed("gzip", STREAM)
    model_server.script = [Raw([first[:4], first[4:], *rest], headers=headers)]

    @agent
    def read():
        url = model_server.url + "/chat/completions"
        with requests.post(url, json=CHAT, stream=True) as response:
            list(itertools.islice(response.raw.stream(decode_content=False), take and take + 1))

    [step] = record_run(read).steps
    assert step.status == ("abandoned" if take else "ok")
    assert step.answer.body == b"".join(STREAM[:take])


def test_a_body_that_cannot_be_decoded_fails_again_at_replay(client, model_server, record_run):
    model_server.script = [Raw(b"not gzip", headers={"content-encoding": "gzip"})]
    ask = agent(name="ask")(lambda: client.post(model_server.url + "/chat/completions", json=CHAT))
    run = record_run(ask)
    assert (run.error.type, run.steps[0].status) == ("DecodingError", "cut")
    assert replay_run(run, ask).verdict == "identical"


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_copying_stops_past_the_limit(encoding, client, model_server, record_run, monkeypatch):
    monkeypatch.setattr(tap, "LIMIT", 100_000)
    monkeypatch.setattr("replay_engine.recording.journal.MAX_VALUE_BYTES", 100_000)
    chunks = [b"x" * 60_000] * 100
    model_server.script = [
        Raw(
            gzip.compress(b"".join(chunks)) if encoding else chunks,
            200,
            {"content-encoding": encoding},
        )
    ]
    copied = []
    received = tap.Tap.received
    monkeypatch.setattr(
        tap.Tap, "received", lambda self: copied.append(received(self)) or copied[0]
    )

    @agent
    def ask():
        return len(client.post(model_server.url + "/chat/completions", json=CHAT).content)

    run = record_run(ask)
    assert (run.output, run.steps[0].status) == (6_000_000, "too_large")
    assert sum(map(len, copied[0].pieces)) < 2_000_000
    assert replay_run(run, ask).verdict == "unjudged"


def test_a_stream_still_open_when_the_run_ends_is_kept(client, model_server, record_run):
    never, held = threading.Event(), []
    model_server.script = [Raw([*STREAM[:2], never])]

    @agent
    def peek():
        request = client.build_request("POST", model_server.url + "/chat/completions", json=CHAT)
        held.append(chunks := client.send(request, stream=True).iter_bytes())
        return next(chunks).decode()

    run = record_run(peek)
    never.set()
    assert (run.steps[0].status, run.steps[0].answer.body) == ("abandoned", STREAM[0])
    assert next(held[0]) == STREAM[1], "the agent's caller may read on"
    assert replay_run(run, peek).verdict == "identical"


def test_identical_requests_get_their_own_answers_in_order(client, model_server, record_run):
    model_server.script = ["A", "B", "C"]

    @agent
    def thrice():
        url = model_server.url + "/chat/completions"
        return [
            client.post(url, json=CHAT).json()["choices"][0]["message"]["content"] for _ in "123"
        ]

    result = replay_run(record_run(thrice), thrice)
    assert (result.verdict, result.candidate.output) == ("identical", ["A", "B", "C"])


def test_a_background_response_is_polled_again(model_server, record_run):
    import openai

    done = render(Say("Done."), "/responses", {"model": "m"}).body
    pending = [done | {"status": status, "output": []} for status in ("queued", "in_progress")]
    model_server.script = [Raw(body) for body in (*pending, done)]
    client = openai.OpenAI()

    @agent
    def wait():
        response = client.responses.create(model="m", input="Hi", background=True)
        while response.status != "completed":
            response = client.responses.retrieve(response.id)
        return response.output_text

    run = record_run(wait)
    model_server.stop()
    assert [(s.call.method, s.is_decision) for s in run.steps] == [
        ("POST", False),
        ("GET", False),
        ("GET", True),
    ]
    result = replay_run(run, wait)
    assert (result.verdict, result.candidate.output) == ("identical", "Done.")


def test_a_cancelled_call_is_abandoned(model_server, record_run):
    arrived, release = threading.Event(), threading.Event()
    model_server.script = lambda seen: arrived.set() or (release.wait(PATIENCE_S) and "late")

    @agent
    async def impatient():
        async with httpx2.AsyncClient(verify=False) as client:
            url = model_server.url + "/chat/completions"
            task = asyncio.ensure_future(client.post(url, json=CHAT))
            await asyncio.to_thread(arrived.wait, PATIENCE_S)
            task.cancel()
            await asyncio.wait([task])

    run = record_run(impatient)
    release.set()
    assert (run.status, [step.status for step in run.steps]) == ("ok", ["abandoned"])


def test_a_model_call_in_a_tool_is_its_child_and_other_http_is_not(
    client, model_server, record_run
):
    model_server.script = ["a page", "a summary"]

    @tool(effect="read")
    def summarise():
        client.get(model_server.url + "/page")
        return client.post(model_server.url + "/chat/completions", json=CHAT).status_code

    run = record_run(agent(name="outer")(lambda: summarise()))
    assert [(step.kind, step.parent) for step in run.steps] == [("tool", None), ("model", 1)]


def test_a_transport_that_delegates_to_a_client_is_one_step(client, model_server, record_run):
    model_server.script = ["Hello"]
    outer = httpx2.Client(transport=httpx2.MockTransport(lambda request: client.send(request)))
    url = model_server.url + "/chat/completions"
    run = record_run(agent(name="ask")(lambda: outer.post(url, json=CHAT).status_code))
    assert [(step.status, step.text) for step in run.steps] == [("ok", "Hello")]


def test_hosted_mcp_credentials_reach_the_provider_and_not_the_log(
    client, model_server, record_run
):
    model_server.script = ["Hello", "Hello"]
    token = ["first-SECRET"]

    @agent
    def ask():
        mcp = {"type": "mcp", "authorization": token[0], "headers": {"x-key": token[0]}}
        client.post(
            model_server.url + "/responses", json={"model": "m", "input": "", "tools": [mcp]}
        )

    run = record_run(ask)
    token[0] = "second-SECRET"
    assert replay_run(run, ask).verdict == "identical"
    live = replay_run(run, ask, mode="live", model="n", allow_provider_tools=True)
    assert "SECRET" not in repr((run.events, live.candidate.events))
    sent = [seen.json["tools"][0]["authorization"] for seen in model_server.requests]
    assert sent == ["first-SECRET", "second-SECRET"]


def test_a_key_that_an_error_quotes_is_not_stored(client, model_server, record_run):
    key = "sk-a-long-and-SECRET-key"
    model_server.script = [fail(401, f"Incorrect API key provided: {key}.")]

    @agent
    def ask():
        url = f"{model_server.url}/chat/completions?key={key}"
        client.post(url, json=CHAT, headers={"authorization": f"Bearer {key}"}).raise_for_status()

    run = record_run(ask)
    assert "SECRET" not in repr(run.events)
    assert run.steps[0].reply.error == "HTTP 401: 401: Incorrect API key provided: <credential>."
    assert replay_run(run, ask).verdict == "identical"


@pytest.mark.parametrize("broken", ["recognise", "kept_headers"])
def test_a_failure_of_capture_spares_the_agent(
    broken, client, model_server, record_run, monkeypatch
):
    model_server.script = ["Hello", "Hello"]
    statuses = []

    @agent
    def ask():
        with monkeypatch.context() as patch:
            patch.setattr(providers, broken, lambda *_: 1 / 0)
            statuses.append(
                client.post(model_server.url + "/chat/completions", json=CHAT).status_code
            )

    assert record_run(ask, strict=False).status == "incomplete"
    assert statuses == [200]
    configure(strict=True)
    with pytest.raises(RecordingError):
        ask()


def anthropic_on_bedrock():
    import anthropic

    client = anthropic.AnthropicBedrock(
        base_url=os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
        aws_access_key="dummy",
        aws_secret_key="dummy",
        aws_region="us-east-1",
    )
    return client.messages.create(**CHAT, max_tokens=9).content[0].text


def titan_embeddings():
    with closing(next(sdk for sdk in SDKS if sdk.name == "boto3").client()) as client:
        response = client.invoke_model(modelId="titan-embed", body='{"inputText": "Hi"}')
        return json.load(response["body"])["embedding"]


def gemini_embeddings():
    client = next(sdk for sdk in SDKS if sdk.name == "genai").client()
    return client.models.embed_content(model="e", contents="Hi").embeddings[0].values


@pytest.mark.parametrize(
    ("ask", "answer", "provider", "output"),
    [
        (anthropic_on_bedrock, render(Say("Hello"), "/messages", CHAT), "anthropic", "Hello"),
        (titan_embeddings, Raw({"embedding": [0.5]}), "embeddings", [0.5]),
        (gemini_embeddings, Raw({"embeddings": [{"values": [0.5]}]}), "embeddings", [0.5]),
    ],
)
def test_other_routes_to_a_model(ask, answer, provider, output, model_server, record_run):
    model_server.script = [answer]
    run = record_run(agent(ask))
    model_server.stop()
    assert (run.output, run.steps[0].provider, run.steps[0].status) == (output, provider, "ok")
    assert replay_run(run, agent(ask)).verdict == "identical"
