import asyncio
import gzip
import json
import threading

import aiohttp
import pytest

from replay_engine import agent, replay_run
from tests.support.model_server import Raw
from tests.support.recording import record, stored_bytes


def using(server, work, **options):
    @agent
    async def support():
        async with aiohttp.ClientSession(server.url, **options) as session:
            return await work(session)

    return support


def assert_replays(run, candidate, server):
    server.stop()
    result = replay_run(run, candidate)
    assert (result.verdict, result.candidate.output) == ("identical", run.output)


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_call_replays_offline_and_live(model_server, stream):
    async def ask(session):
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": stream}
        async with session.post("/v1/chat/completions", json=body) as response:
            lines = [line.decode().removeprefix("data: ") async for line in response.content]
        choices = [one for line in lines if "{" in line for one in json.loads(line)["choices"]]
        return "".join(one.get("delta", one.get("message")).get("content") or "" for one in choices)

    model_server.script = ["Hello.", "Good day."]
    support = using(model_server, ask)
    run = record(support)

    assert [(step.kind, step.text) for step in run.steps] == [("model", "Hello.")]
    assert replay_run(run, support, "live", model="other").candidate.output == "Good day."
    assert_replays(run, support, model_server)


def test_redirects_cookies_and_statuses_are_handled_by_the_client_again(model_server):
    async def browse(session):
        page = await (await session.get("/start")).json()
        with pytest.raises(aiohttp.ClientResponseError) as refusal:
            await session.delete("/things/7", raise_for_status=True)
        return page, [cookie.key for cookie in session.cookie_jar], refusal.value.status

    model_server.script = [
        Raw("", 302, {"location": "/end?token=a1b2", "set-cookie": "session=SECRET"}),
        Raw(gzip.compress(b'{"at": "end"}'), headers={"content-encoding": "gzip"}),
        Raw("gone", 410),
    ]

    @agent
    async def support():
        jar = aiohttp.CookieJar(unsafe=True)
        return await using(model_server, browse, cookie_jar=jar).__wrapped__()

    run = record(support)

    assert run.output == [{"at": "end"}, ["session"], 410]
    assert [step.status for step in run.steps] == ["ok", "ok", "failed"]
    assert b"SECRET" not in stored_bytes(run)
    assert_replays(run, support, model_server)


@pytest.mark.parametrize("ending", ["ok", "cut", "abandoned"])
def test_a_stream_is_not_buffered_and_ends_as_it_did(model_server, ending):
    has_seen = threading.Event()
    headers = {"content-type": "text/event-stream"}
    chunks = [b"one\n", has_seen, b"two\n"]
    model_server.script = [Raw(chunks, headers=headers, cut=ending == "cut")]

    async def follow(session):
        read = []
        try:
            async with session.get("/events") as response:
                async for line in response.content:
                    read.append(line)
                    has_seen.set()
                    if ending == "abandoned":
                        break
        except aiohttp.ClientError as error:
            read.append(type(error).__name__)
        return read

    support = using(model_server, follow)
    run = record(support)

    assert run.steps[0].status == ending
    assert_replays(run, support, model_server)


def test_a_refused_connection_raises_the_clients_exception_again(model_server):
    async def look(session):
        [error] = await asyncio.gather(session.get("/"), return_exceptions=True)
        return isinstance(error, aiohttp.ClientConnectorError), error.host

    model_server.stop()
    run = record(using(model_server, look))

    assert run.output == [True, "127.0.0.1"]
    assert_replays(run, using(model_server, look), model_server)


def test_a_changed_request_is_found_and_not_sent(model_server):
    def paying(amount):
        async def pay(session):
            return await (await session.post("/pay", json={"amount": amount})).text()

        return using(model_server, pay)

    model_server.script = [Raw("paid")]
    result = replay_run(record(paying(4)), paying(400))

    assert (result.divergences[0].path, len(model_server.requests)) == ("/json/amount", 1)
