"""What a process fetches once and keeps does not depend on which run came first."""

import base64
import functools
import hashlib

import pytest
import requests
from google import genai
from google.oauth2.credentials import Credentials

from replay_engine import agent, list_runs, now, replay_run
from replay_engine.capture import fetches
from tests.support.examples import record_and_replay, replay_by_cli, run_script, verdicts_in
from tests.support.model_server import Raw, fail
from tests.support.recording import record, record_all, stored_bytes

TOKEN = "ya29.granted-0123456789abcdef"


@pytest.fixture(autouse=True)
def nothing_fetched_yet(monkeypatch):
    monkeypatch.setattr(fetches, "_latest", {})


@pytest.fixture
def on_vertex(model_server):
    """Makes an agent whose client has no token yet."""

    def answer(seen):
        if seen.path == "/token":
            return Raw({"access_token": TOKEN, "expires_in": 3600})
        return "Hello." if seen.headers["authorization"] == f"Bearer {TOKEN}" else fail(401)

    def build():
        grant = {"refresh_token": "r" * 20, "client_id": "i", "client_secret": "s" * 20}
        login = Credentials(None, token_uri=model_server.url + "/token", **grant)
        place = {"project": "p", "location": "us-central1"}
        options = {"base_url": model_server.url}
        client = genai.Client(vertexai=True, credentials=login, http_options=options, **place)
        return agent(name="ask")(
            lambda text: client.models.generate_content(model="m", contents=text).text
        )

    model_server.script = answer
    return build


# google-auth leaves the session of each refresh to the collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
class TestGenaiToken:
    def test_it_is_no_step_whichever_run_fetches_it(self, on_vertex, model_server):
        warm = on_vertex()
        first, second = record(warm, "One"), record(warm, "Two")
        model_server.stop()

        assert [step.kind for step in (*first.steps, *second.steps)] == ["model", "model"]
        assert TOKEN.encode() not in stored_bytes(first) + stored_bytes(second)
        for run, candidate in [(first, warm), (first, on_vertex()), (second, on_vertex())]:
            assert replay_run(run, candidate).verdict == "identical"

    @pytest.mark.parametrize("options", [{"mode": "stepwise"}, {"mode": "live", "fork_at": 1}])
    def test_a_live_call_gets_a_real_one(self, on_vertex, model_server, options):
        run = record(on_vertex(), "One")
        model_server.requests.clear()

        result = replay_run(run, on_vertex(), **options)

        assert (result.verdict, result.reason) == ("identical", None)
        assert [seen.path == "/token" for seen in model_server.requests] == [True, False]


def test_a_users_own_login_is_a_step(model_server):
    model_server.script = [Raw({"access_token": TOKEN})]
    grant = {"grant_type": "authorization_code", "code": "c"}
    run = record(agent(lambda: requests.post(model_server.url + "/token", data=grant).ok))
    assert [step.name for step in run.steps] == ["POST 127.0.0.1"]


def test_a_large_file_is_stored_once_and_found_by_the_runs_that_only_name_it(model_server):
    words = " ".join(hashlib.sha256(b"%d" % n).hexdigest() for n in range(500))
    model_server.script = [Raw(words)]

    def counting():
        load = functools.cache(lambda: requests.get(model_server.url + "/vocab.txt").text)
        return agent(name="count")(lambda: now() and len(load().split()))

    count = counting()
    runs = record_all(lambda: [count(), count()])
    model_server.stop()

    assert [words.encode() in stored_bytes(run) for run in runs] == [True, False]
    assert [replay_run(run, counting()).verdict for run in runs] == ["identical"] * 2


TOKENIZING = """
    import os
    from replay_engine import agent, now
    from tiktoken.load import load_tiktoken_bpe

    @agent
    def main():
        return now() and len(load_tiktoken_bpe(os.environ["OPENAI_BASE_URL"] + "/tiny.tiktoken"))
"""


def test_a_vocabulary_replays_with_a_cold_cache_though_it_was_recorded_with_a_warm_one(
    model_server,
):
    lines = (b"%s %d" % (base64.b64encode(b"token %d" % n), n) for n in range(2000))
    model_server.script = [Raw(b"\n".join(lines))]
    warm, cold = {"TIKTOKEN_CACHE_DIR": "warm"}, {"TIKTOKEN_CACHE_DIR": "cold"}
    identical = [("identical", None)]

    assert record_and_replay(TOKENIZING, "main()", recording=warm, replaying=warm) == identical
    model_server.stop()
    run_script("-c", "from app import *; main(); main()", **warm)
    *_, last = list_runs()
    run_script("-m", "replay_engine.consumers.cli", "export", "suite.avro", "--run", last.id)

    for source in (("--run", last.id), ("--suite", "suite.avro", "--log", "off")):
        _, events, printed = replay_by_cli("--agent", "app:main", *source, **cold)
        assert verdicts_in(events) == identical, printed
