"""A run that differs for no reason in the agent's code is told the likely one, and the cure."""

import itertools
import os
from pathlib import Path

import httpx
import pytest

from replay_engine import agent, model, replay_run
from tests.support.model_server import Raw
from tests.support.recording import record, record_all


@model
def ask(messages):
    return "Fine."


def notes(recorded, candidate, **options):
    result = replay_run(record(agent(name="a")(recorded)), agent(name="a")(candidate), **options)
    return " ".join(result.event.notes)


def saying(text):
    return lambda: ask([{"role": "user", "content": text}])


@pytest.mark.parametrize(
    ("recorded", "candidate", "cure"),
    [
        ("It is 2026-01-02.", "It is 2026-03-04.", r"mask = ['\d{4}-\d\d-\d\d']"),
        ("Use <Db at 0x7f01>.", "Use <Db at 0x7f99>.", "Only an object's address differs"),
        ("Teams: red, green", "Teams: green, red", "set PYTHONHASHSEED"),
    ],
)
def test_a_prompt_that_differs_by_chance(recorded, candidate, cure):
    assert cure in notes(saying(recorded), saying(candidate))


def test_a_real_change_gets_no_excuse():
    assert notes(saying("Refund 40."), saying("Refund 400.")) == ""


def test_a_measured_time_names_the_path_that_cures_it():
    def timing(seconds):
        return lambda: {"text": saying("Hi")(), "usage": {"elapsed": seconds}}

    assert 'ignore = ["usage.elapsed"]' in notes(timing(0.5), timing(0.1))
    Path("pyproject.toml").write_text('[tool.replay-engine]\nignore = ["usage.elapsed"]')
    assert notes(timing(0.5), timing(0.1)) == ""


def test_a_dummy_key_that_reached_the_prompt(monkeypatch):
    def candidate():
        return saying(os.environ.get("GROQ_API_KEY"))()

    assert "dummy_keys = false" in notes(saying("None"), candidate, dummy_keys=["GROQ_API_KEY"])


def test_a_chat_that_is_kept_in_memory():
    history = []

    @agent
    def chat(text):
        history.append({"role": "user", "content": text})
        history.append({"role": "assistant", "content": ask(list(history))})

    _, second = record_all(lambda: [chat("Hi"), chat("And?")])
    history.clear()

    assert "track_state" in " ".join(replay_run(second, chat).event.notes)


def test_an_answer_that_the_program_keeps(model_server):
    model_server.script = [Raw("rates")]

    def cold():
        return httpx.get(model_server.url + "/rates").text

    assert "put @recorded above" in notes(cold, lambda: "rates")


def test_a_stream_with_fewer_events():
    def streaming(count):
        return lambda: (yield from itertools.repeat(saying("Hi")(), count))

    assert "@agent(output=)" in notes(streaming(3), streaming(2))
