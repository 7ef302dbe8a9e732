"""Conversations, in an agent that keeps its own history."""

import asyncio
from contextlib import suppress

import pytest

from replay_engine import (
    RefusedError,
    UsageError,
    agent,
    current_run,
    is_replaying,
    replay_run,
    tool,
    track_state,
)
from replay_engine.errors import ReplayStopped
from tests.support.recording import record_all

carts = {}


@tool(effect="write")
def pay(items):
    return "paid"


def shop(tidy=lambda item: item, reply=lambda cart: "Noted."):
    @agent(name="shop")
    def turn(user, said):
        current_run().tag(conversation=user)
        track_state("cart", lambda: carts.get(user, []), lambda cart: carts.update({user: cart}))
        if said == "pay":
            return pay(carts[user])
        carts[user] = [*carts.get(user, []), tidy(said)]
        return reply(carts[user])

    return turn


@pytest.fixture
def turns():
    carts.clear()
    said = [("ada", "Tea"), ("bob", "Jam"), ("ada", "Milk"), ("ada", "pay")]
    return record_all(lambda: [shop()(*one) for one in said])


def test_an_unchanged_conversation_is_identical(turns):
    result = replay_run(turns[-1], shop(), conversations=True)

    assert (result.verdict, result.untested) == ("identical", [])


def test_a_change_that_shows_only_in_a_later_turn_is_found(turns):
    candidate = shop(tidy=str.lower)
    assert {replay_run(run, candidate).verdict for run in turns} == {"identical"}

    result = replay_run(turns[-1], candidate, conversations=True)

    assert result.verdict == "diverged"
    assert result.candidate.steps[-1].arguments == {"items": ["tea", "milk"]}


def test_it_says_from_which_turn_the_users_turns_may_not_fit(turns):
    candidate = shop(reply=lambda cart: "Anything else?" if len(cart) > 1 else "Noted.")

    assert replay_run(turns[2], candidate, conversations=True).untested == []
    assert replay_run(turns[3], candidate, conversations=True).untested == [
        "The recorded user turns may no longer fit from turn 3 on: "
        "the candidate replied otherwise in turn 2."
    ]


def test_the_turns_after_one_that_stopped_are_unjudged(turns):
    result = replay_run(turns[-1], shop(reply=pay), conversations=True, check=lambda run: True)

    assert (result.verdict, result.checks[0].outcome) == ("unjudged", "unknown")
    assert result.reason.startswith("an earlier turn did not end: turn 1 stopped")


def test_a_history_that_comes_in_as_input_is_not_passed_off_as_the_candidates():
    def chat(reply):
        @agent(name="chat")
        def turn(history):
            current_run().tag(conversation="c")
            return pay(len(history)) and reply

        return turn

    _, second = record_all(lambda: [chat("Hello.")(past) for past in ([], ["Hello."])])

    result = replay_run(second, chat("Hi!"), conversations=True)

    assert "went on from the recorded conversation" in result.untested[0]


def test_state_that_the_recorded_agent_made_afresh_in_each_turn_is_not_carried():
    state = {}
    mark = tool(name="mark", effect="write")(lambda: state.update(done=True))

    @agent(name="chat")
    def turn():
        current_run().tag(conversation="c")
        state["done"] = False
        track_state("work", lambda: dict(state), state.update)
        return state["done"] or mark()

    _, second = record_all(lambda: [turn(), turn()])

    assert replay_run(second, turn, conversations=True).verdict == "identical"


def test_a_stepwise_replay_has_no_state_of_its_own(turns):
    with pytest.raises(UsageError, match="--conversations follows"):
        replay_run(turns[0], shop(), "stepwise", conversations=True)


@pytest.mark.parametrize("timeout", [None, 60])
def test_the_turns_share_an_event_loop_whose_leftovers_touch_nothing(timeout):
    loops, lingering, sent = [], [], []

    @tool(effect="write")
    def send():
        sent.append("real")

    async def stream():
        try:
            yield
        finally:
            with suppress(RefusedError, ReplayStopped):
                send()

    @agent
    async def turn():
        current_run().tag(conversation="c")
        loops.append(asyncio.get_running_loop())
        if is_replaying():
            lingering.append(stream())
            await anext(lingering[-1])
        return pay([])

    *_, last = record_all(lambda: [asyncio.run(turn()) for _ in range(3)])
    result = replay_run(last, turn, conversations=True, timeout=timeout)

    assert result.verdict == "identical"
    assert (len(set(loops[3:])), loops[-1].is_closed(), sent) == (1, True, [])
    assert [one.ag_frame for one in lingering] == [None] * 3
