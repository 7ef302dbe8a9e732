"""HTTP that is no model call: a tool step, through each client."""

import gzip
import io
import threading

import httpx
import httpx2
import pytest
import requests

from replay_engine import agent, replay_run
from tests.support.model_server import ModelServer, Raw


@pytest.fixture(params=[httpx, httpx2, requests], ids=lambda module: module.__name__)
def http(request):
    library = request.param
    with (
        requests.Session()
        if library is requests
        else library.Client(follow_redirects=True, verify=False)
    ) as client:
        yield client


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def assert_replays(run, agent, server):
    server.stop()
    result = replay_run(run, agent)
    assert (result.verdict, result.candidate.output) == ("identical", run.output)


def test_a_request_is_a_tool_step(http, server, record_run):
    server.script = [
        Raw(gzip.compress(b"\xff\x00binary"), headers={"content-encoding": "gzip", "etag": "1"}),
        Raw({"id": 7}, 201),
        Raw("gone", 410),
    ]

    @agent
    def work(text):
        responses = [
            http.get(server.url + "/search", params={"q": "é", "tag": ["a", "b"]}),
            http.post(server.url + "/channels/1/messages", json={"content": text}),
            http.delete(server.url + "/things/7"),
        ]
        return [(r.status_code, r.content, r.headers.get("etag")) for r in responses]

    run = record_run(work, "Hi")
    assert [(step.kind, step.name, step.effect, step.status) for step in run.steps] == [
        ("tool", "GET 127.0.0.1", "read", "ok"),
        ("tool", "POST 127.0.0.1", "write", "ok"),
        ("tool", "DELETE 127.0.0.1", "write", "failed"),
    ]
    query = {"q": "é", "tag": ["a", "b"]}
    assert run.steps[0].arguments == {"url": server.url + "/search", "query": query}
    assert_replays(run, work, server)
    [divergence, *_] = replay_run(run, lambda text: work("Bye")).divergences
    assert (divergence.type, divergence.step) == ("arguments_changed", 2)
    assert divergence.path == "/json/content"


def test_no_credential_is_stored_and_other_ones_replay(http, server, record_run):
    server.script = [
        Raw(
            {"access_token": "granted-SECRET", "expires_in": 60},
            headers={"set-cookie": "s=SECRET", "x-vault-token": "SECRET"},
        ),
        Raw("", 302, {"location": "/file?v=1&X-Amz-Signature=SECRET"}),
        Raw({"found": True}),
        Raw({"next": "/file?v=3&api_key=a-rather-long-SECRET"}),
    ]
    secret = ["a-rather-long-SECRET"]

    @agent
    def work():
        grant = {"grant_type": "password", "password": secret[0], "client_secret": secret[0]}
        login = server.url.replace("://", f"://me:{secret[0]}@") + "/token"
        token = http.post(login, data=grant).json()["access_token"]
        found = http.get(server.url + "/latest", headers={"authorization": f"Bearer {token}"})
        page = http.post(f"{server.url}/file?api_key={secret[0]}", json={"api_key": secret[0]})
        return found.json(), len(page.json())

    run = record_run(work)
    assert run.status == "ok"
    assert "SECRET" not in repr(run.events)
    assert server.requests[1].headers["authorization"] == "Bearer granted-SECRET"
    secret[0] = "dummy"
    assert_replays(run, work, server)


def test_a_password_that_the_agent_chose_is_compared(http, server, record_run):
    server.script = ["ok"]
    reset = agent(name="reset")(lambda to: http.put(server.url, json={"password": to}).text)
    assert replay_run(record_run(reset, "a"), lambda to: reset("b")).verdict == "diverged"


def test_a_refused_connection_replays_as_the_clients_exception(http, server, record_run):
    server.stop()

    @agent
    def work():
        try:
            http.get(server.url + "/?token=" + "SECRET")
        except (httpx.ConnectError, httpx2.ConnectError, requests.ConnectionError) as error:
            return type(error).__name__, error.request.method

    run = record_run(work)
    assert (run.output[1], run.steps[0].status) == ("GET", "failed")
    assert "SECRET" not in repr(run.events)
    assert_replays(run, work, server)


def lines(http, url):
    if isinstance(http, requests.Session):
        with http.get(url, stream=True) as response:
            yield from (line.decode() for line in response.iter_lines())
    else:
        with http.stream("GET", url) as response:
            yield from response.iter_lines()


@pytest.mark.parametrize("ending", ["ok", "cut", "abandoned"])
def test_a_stream_is_not_buffered_and_ends_as_it_did(ending, http, server, record_run):
    has_seen = threading.Event()
    headers = {"content-type": "text/event-stream"}
    server.script = [Raw([b"one\n", has_seen, b"two\n"], headers=headers, cut=ending == "cut")]

    @agent
    def follow():
        read = []
        try:
            for line in lines(http, server.url):
                read.append(line)
                has_seen.set()
                if ending == "abandoned":
                    break
        except Exception as error:
            read.append(type(error).__name__)
        return read

    run = record_run(follow)
    assert run.steps[0].status == ending
    assert run.output[:2] == (["one"] if ending == "abandoned" else ["one", "two"])
    assert_replays(run, follow, server)


def test_a_multipart_upload_replays_whatever_its_boundary(http, server, record_run):
    server.script = ["stored"]

    @agent
    def upload(content):
        return http.post(server.url, data={"k": "v"}, files={"file": ("a.bin", content)}).text

    run = record_run(upload, b"\x00\xff\r\n")
    assert b"\x00\xff\r\n" in server.requests[0].body
    assert_replays(run, upload, server)
    assert replay_run(run, lambda content: upload(b"other")).verdict == "diverged"


@pytest.mark.parametrize("body", [lambda: iter([b"ab", b"cd"]), lambda: io.BytesIO(b"abcd")])
def test_a_streamed_upload_is_sent_whole_and_never_called_the_same(body, http, server, record_run):
    server.script = ["stored"]

    @agent
    def upload():
        keyword = "data" if isinstance(http, requests.Session) else "content"
        return http.put(server.url, **{keyword: body()}).text

    run = record_run(upload)
    assert (run.output, server.requests[0].body) == ("stored", b"abcd")
    assert replay_run(run, upload).verdict == "unjudged"
    assert len(server.requests) == 1


@pytest.mark.parametrize("read", ["whole", "by size", "copied", "undecoded"])
def test_requests_raw_body_is_recorded_however_it_is_read(read, server, record_run):
    import shutil

    text = b"0123456789" * 1000
    zipped = {"content-encoding": "gzip"} if read == "undecoded" else {}
    server.script = [Raw(gzip.compress(text) if zipped else text, headers=zipped)]

    @agent
    def download():
        raw = requests.get(server.url, stream=True).raw
        if read == "copied":
            shutil.copyfileobj(raw, copy := io.BytesIO())
            return copy.getvalue() == text
        body = b"".join(iter(lambda: raw.read(999), b"")) if read == "by size" else raw.read()
        return (gzip.decompress(body) if "content-encoding" in raw.headers else body) == text

    run = record_run(download)
    assert (run.output, run.steps[0].status, run.steps[0].result["body"]) == (
        True,
        "ok",
        text.decode(),
    )
    assert_replays(run, download, server)


@pytest.mark.parametrize("library", [httpx, httpx2], ids=lambda module: module.__name__)
def test_async_clients(library, server, record_run):
    import asyncio

    server.script = lambda seen: seen.path

    @agent
    async def fetch():
        async with library.AsyncClient(base_url=server.url, verify=False) as client:
            return [r.text for r in await asyncio.gather(*(client.get(f"/{n}") for n in range(3)))]

    run = record_run(fetch)
    assert run.output == ["/0", "/1", "/2"]
    assert_replays(run, fetch, server)


def test_a_miss_can_be_given_to_the_agent_as_an_error(http, server, record_run):
    server.script = ["found"]

    @agent
    def look(path):
        try:
            return http.get(server.url + path).text
        except Exception as error:
            return type(error).__name__

    result = replay_run(record_run(look, "/a"), lambda path: look("/b"), on_miss="error")
    assert (result.candidate.output, len(server.requests)) == ("MissError", 1)


def test_a_short_key_is_compared_although_it_is_not_stored(server, record_run):
    server.script = [Raw({"value": 1})]

    def fetching(key):
        return agent(name="work")(lambda: httpx.get(f"{server.url}/cache?key={key}").json())

    run = record_run(fetching("user-17"))
    assert "user-17" not in repr(run.events)
    assert replay_run(run, fetching("user-18")).divergences[0].path == "/query/key"
    assert_replays(run, fetching("user-17"), server)
