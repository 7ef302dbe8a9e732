import pytest

from replay_engine import agent, recorded, replay_run, tool
from replay_engine.calls import Outcome
from replay_engine.replaying.misses.chain import ErrorOnMiss
from replay_engine.replaying.misses.policy import Decline, Substitute
from replay_engine.stored import Stored
from tests.support.recording import record


@tool(effect="read")
def price(items: list[str]) -> int:
    return 10 * len(items)


@recorded
def discount(code: str) -> int:
    return 1


def shop(items, code="A"):
    return agent(name="shop")(lambda: price(items) - discount(code))


@pytest.fixture
def with_policy(monkeypatch):
    def use(resolve):
        monkeypatch.setattr(ErrorOnMiss, "resolve", staticmethod(resolve))
        monkeypatch.setenv("REPLAY_ENGINE_ON_MISS", "error")

    return use


def test_a_new_policy_only_decides_and_its_answer_is_labelled(with_policy):
    with_policy(lambda miss: Substitute(Outcome(result=Stored(3)), "error"))

    result = replay_run(record(shop(["tea"])), shop(["tea", "milk", "jam"]))

    assert result.candidate.output == 2
    assert [step.source for step in result.candidate.steps] == ["error", "log"]
    assert (result.verdict, result.event.substituted) == ("diverged", 1)


def test_a_policy_that_declines_adds_its_reason_to_the_miss(with_policy):
    with_policy(lambda miss: Decline("No stub is set"))
    result = replay_run(record(shop(["tea"])), shop(["jam"]))
    assert result.candidate.stop.kind == "miss"
    assert result.candidate.stop.message.endswith('/items/0 "tea" → "jam". No stub is set')


def test_a_policy_that_raises_stops_the_attempt_as_crashed(with_policy):
    with_policy(lambda miss: 1 / 0)
    result = replay_run(record(shop(["tea"])), shop(["jam"]))
    assert result.candidate.stop.kind == "crashed"


def test_an_error_is_substituted_for_a_tool_but_not_for_a_value():
    result = replay_run(record(shop(["tea"])), shop(["tea"], code="B"), on_miss="error")
    assert (result.candidate.stop.kind, result.event.substituted) == ("miss", 0)


def test_a_miss_names_one_inserted_item_as_the_verdict_does():
    items = ["tea", "milk", "jam", "salt"]
    result = replay_run(record(shop(items)), shop(["rice", *items]))
    assert result.candidate.stop.message.endswith("): /items/0 is new")
    assert [divergence.path for divergence in result.divergences] == ["/items/0"]
