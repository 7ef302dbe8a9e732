import time
from email.utils import formatdate

import pytest

from replay_engine.calls import Request, Response
from replay_engine.errors import UsageError
from replay_engine.replaying.live import retries, transport
from replay_engine.replaying.live.budget import CallBudget
from replay_engine.replaying.live.judges import JudgeError, load_judge
from tests.support.model_server import Raw, fail


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the back-off would have slept."""
    slept = []
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": slept.append}))
    return slept


def ask(server, budget=None):
    request = Request("POST", server.url + "/v1/chat/completions", b'{"model": "m"}')
    return retries.send_with_retries("openai-chat", request, transport.send, budget)


def test_the_back_off_grows_and_honours_retry_after(model_server, pauses):
    in_a_200 = Raw({"error": {"message": "overloaded"}})
    model_server.script = [Raw(cut=True), in_a_200, fail(429, retry_after="7"), "Hello"]
    assert b"Hello" in ask(model_server).response.body
    assert 0.5 <= pauses[0] < 1 <= pauses[1] < 2
    assert pauses[2] == 7


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(fail(500), 4), (fail(429), 8), (fail(400), 1), (fail(429, retry_after="86400"), 1)],
)
def test_it_gives_up_in_the_end(model_server, pauses, failure, tries):
    model_server.script = lambda seen: failure
    with pytest.raises(retries.UnansweredError, match=f"HTTP {failure.status}"):
        ask(model_server)
    assert len(model_server.requests) == tries


def test_retries_come_out_of_the_budget(model_server, pauses):
    model_server.script = lambda seen: fail(500)
    with pytest.raises(retries.UnansweredError, match="--max-calls"):
        ask(model_server, CallBudget(2))
    assert len(model_server.requests) == 2


def test_retry_after_is_read_in_each_of_its_forms():
    def seconds(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return retries.retry_after(Response(429, b"", named))

    assert seconds(retry_after="2", retry_after_ms="1500") == 1.5
    assert 3000 < seconds(retry_after=formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert (seconds(retry_after="-1"), seconds(retry_after="soon"), seconds()) == (0, None, None)


def test_a_key_that_cannot_be_a_header_is_not_quoted_in_the_error(model_server, pauses):
    headers = {"authorization": "Bearer very\nsecret"}
    request = Request("POST", model_server.url + "/v1/chat/completions", b"{}", headers)
    with pytest.raises(retries.UnansweredError) as raised:
        retries.send_with_retries("openai-chat", request, transport.send, None)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "gemini", "bedrock"])
def test_the_built_in_judge_asks_the_chosen_model_once_for_each_pair(model_server, vendor):
    model_server.script = ["Both agree.\nSAME", "Not the same.\n**DIFFERENT**"]
    budget = CallBudget()
    judge = load_judge(f"{vendor}/small", budget)
    assert [judge("Yes", "Sure"), judge("Yes", "No"), judge("Yes", "Sure")] == [True, False, True]
    seen = model_server.requests[0]
    assert "small" in seen.path or seen.json["model"] == "small"
    assert (b"Sure" in seen.body, budget.used) == (True, 2)


@pytest.mark.parametrize("said", ["Hard to say.", "They are not the same", ""])
def test_an_unclear_ruling_is_none(model_server, said):
    model_server.script = [said]
    with pytest.raises(JudgeError):
        load_judge("openai/small")("Yes", "No")


def test_a_judge_of_ones_own_may_be_a_coroutine_function(tmp_path, monkeypatch):
    (tmp_path / "own_judge.py").write_text("async def same(a, b):\n    return a == b.lower()\n")
    monkeypatch.syspath_prepend(tmp_path)
    judge = load_judge("own_judge:same")
    assert (judge("yes", "YES"), judge("yes", "NO")) == (True, False)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("gpt-4o", "provider/model"), ("absent:same", "no module"), ("os:sep", "not a function")],
)
def test_a_judge_that_cannot_be_loaded_is_a_usage_error(spec, message):
    with pytest.raises(UsageError, match=message):
        load_judge(spec)
