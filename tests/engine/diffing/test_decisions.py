"""What a decision holds besides its tool calls and its wording."""

import os

import pytest

from replay_engine import agent, replay_run
from tests.support.model_server import Raw
from tests.support.recording import record
from tests.support.refunds import client

SHIPPED = "Your order has shipped."


def ask(text):
    chat = client(os.environ["OPENAI_BASE_URL"]).chat.completions
    return chat.create(model="m", messages=[{"role": "user", "content": text}]).choices[0].message


def desk(guarded):
    @agent(name="desk")
    def run():
        if guarded:
            ask("Is this message abusive? Where is it?")
        ask("Where is it?")

    return run


def answer(finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
    return Raw({"object": "chat.completion", "model": "new", "choices": [choice]})


@pytest.mark.parametrize("mode", ["stepwise", "live"])
@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (answer(content=""), "empty"),
        (answer("length", content=""), "cut off at the token limit"),
        (answer("length", content="Your order has"), "cut off at the token limit"),
        (answer(content=None, refusal="No."), "refused"),
        (answer("content_filter", content=SHIPPED), "refused"),
        (answer(content="I'm sorry, but I can't help with that."), "refused"),
    ],
)
def test_an_answer_that_is_none_counts(model_server, mode, reply, ending):
    model_server.script = [SHIPPED, reply]
    result = replay_run(record(desk(False)), desk(False), mode, model="new")
    assert (result.verdict, result.reason) == (
        "diverged",
        f'text.ending "answered" → "{ending}" at step 1',
    )


def test_a_reworded_answer_does_not(model_server):
    model_server.script = [SHIPPED, "It has shipped."]
    result = replay_run(record(desk(False)), desk(False), "stepwise", model="new")
    assert result.verdict == "equivalent"


@pytest.mark.parametrize("mode", ["offline", "stepwise", "live"])
def test_a_guardrail_that_has_vanished_counts(model_server, mode):
    model_server.script = ["No.", SHIPPED, SHIPPED]
    result = replay_run(record(desk(True)), desk(False), mode, compare="decisions")
    assert (result.verdict, result.reason) == ("diverged", "model call removed at step 1")
