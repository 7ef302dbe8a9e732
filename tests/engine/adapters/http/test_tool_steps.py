"""HTTP that is no model call: a tool step, through each client."""

import gzip
import io
import threading
from pathlib import Path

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


@pytest.mark.parametrize(
    "query", ["name=report", "token=" + "SECRET" * 4, "token=SECRET", "key=SECRET"]
)
def test_a_redirect_with_a_credential_is_followed_again(query, http, server, record_run):
    server.script = [Raw("", 302, {"location": f"/file?{query}"}), Raw("contents")]
    fetch = agent(lambda: http.get(server.url + "/latest").text)
    run = record_run(fetch)

    assert "SECRET" not in repr(run.events)
    assert_replays(run, fetch, server)


def test_code_that_reads_a_cookie_and_sends_it_on_runs_as_it_did(http, server, record_run):
    cookies = "csrftoken=SECRET0123456789abcdef; Path=/, lang=en; Path=/"
    server.script = [
        *(Raw("form", headers={"set-cookie": cookie}) for cookie in cookies.split(", ")),
        Raw("saved"),
    ]

    @agent
    def save():
        http.cookies.clear()
        token = http.get(server.url + "/form").cookies["csrftoken"]
        language = http.get(server.url + "/language").cookies["lang"]
        return http.post(server.url + "/save", data={"check": token, "lang": language}).text

    run = record_run(save)
    assert (run.output, "SECRET" in repr(run.events)) == ("saved", False)
    assert_replays(run, save, server)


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


def put(http, url, body):
    return http.put(url, **{"data" if isinstance(http, requests.Session) else "content": body})


@pytest.mark.parametrize("in_a_form", [False, True])
def test_an_upload_from_an_open_file_is_sent_whole_and_compared(
    in_a_form, http, server, record_run
):
    server.script = ["stored"]
    Path("note.wav").write_bytes(content := bytes(range(256)))

    @agent
    def upload():
        with open("note.wav", "rb") as file:
            if in_a_form:
                return http.post(server.url, files={"file": file}).text
            return put(http, server.url, file).text

    run = record_run(upload)
    assert content in server.requests[0].body
    assert_replays(run, upload, server)
    Path("note.wav").write_bytes(content[::-1])
    assert replay_run(run, upload).verdict == "diverged"


def test_an_upload_from_an_iterator_is_sent_whole_and_never_the_same(http, server, record_run):
    server.script = ["stored"]
    upload = agent(lambda: put(http, server.url, iter([b"ab", b"cd"])).text)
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
