import datetime
from contextlib import suppress
from pathlib import Path

import pytest
import time_machine

import replay_engine
from replay_engine import ReplayEngineError, agent, model, replay_run, tool
from replay_engine.store.suite import read_suite
from tests.support.scripted_runs import store

SUITE = Path("suite.avro")


@model
def chat(messages):
    return f"Answer to {messages[0]['content']}"


@tool(effect="read")
def look_up(key):
    return key.upper()


def version(prompt="Be kind", key="a", ending=""):
    @agent(name="support")
    def support(question):
        with suppress(ReplayEngineError):
            look_up(key)
        text = f"{prompt if question == 'first' else 'Hello'} on {datetime.date.today()}"
        return chat([{"role": "system", "content": text}]) + ending

    return support


@pytest.fixture(autouse=True)
def suite(isolated, command):
    with time_machine.travel("2025-06-01T12:00Z"):
        version()("first")
        version()("second")
    assert replay_engine.flush()
    command("export", SUITE)


def replay(candidate, replay_id, **options):
    """Leaves in the log what `run --suite` does."""
    for run in read_suite(SUITE):
        result = replay_run(run, candidate, **options)
        store(result.candidate, topic="replays")
        named = (event.model_copy(update={"replay_id": replay_id}) for event in result.events())
        store(*named, topic="results")


def verdicts(candidate):
    return [replay_run(run, candidate).verdict for run in read_suite(SUITE)]


def accept(command, *flags, code=0):
    return command("accept", "--suite", SUITE, "--json", *flags, code=code).lines


def outcomes(lines):
    return [line["outcome"] for line in lines]


def test_a_live_replay_makes_offline_replay_green_again(command):
    old, new = list(read_suite(SUITE)), version("Be brief")
    assert verdicts(new) == ["diverged", "identical"]
    replay(new, "live", mode="live")

    assert outcomes(accept(command)) == ["accepted", "unchanged"]
    assert verdicts(new) == ["identical", "identical"]
    assert verdicts(version()) == ["diverged", "identical"]
    renewed, untouched = read_suite(SUITE)
    assert (renewed.id, renewed.baseline_id, renewed.plan) == (old[0].id, None, None)
    assert renewed.output == "Answer to Be brief on 2025-06-01"
    assert untouched.events == old[1].events

    accepted = SUITE.read_bytes()
    assert outcomes(accept(command)) == ["unchanged", "unchanged"]
    command("export", SUITE)
    assert SUITE.read_bytes() == accepted


def test_a_change_that_no_model_saw_needs_no_live_replay(command):
    replay(version(ending="!"), "offline")
    first = next(read_suite(SUITE))
    assert "1 accepted" in command("accept", "--suite", SUITE, "--run", first.id[-8:]).stdout
    assert verdicts(version(ending="!")) == ["identical", "diverged"]


@pytest.mark.parametrize(
    ("candidate", "options", "reason"),
    [
        (version("Be brief"), {}, "was given to another request"),
        (version("Be brief"), {"mode": "stepwise"}, "was given to another request"),
        (version(key="b"), {"mode": "live"}, "it is incomplete"),
        (version("Be brief"), {"mode": "live", "max_calls": 0}, "it is incomplete"),
        (version(key="b"), {"mode": "live", "on_miss": "error"}, "a substituted answer"),
        (version(key="b"), {"mode": "live", "on_miss": "live"}, "a substituted answer"),
    ],
)
def test_what_never_happened_is_refused(command, candidate, options, reason):
    before = SUITE.read_bytes()
    replay(candidate, "one", **options)
    first = accept(command, code=3)[0]
    assert first["outcome"] == "refused"
    assert reason in first["reason"]
    assert SUITE.read_bytes() == before


def test_the_latest_replay_is_meant_and_one_of_an_older_baseline_is_refused(command):
    assert "--mode live" in command("accept", "--suite", SUITE, code=2).stderr
    replay(version("Be brief"), "brief", mode="live")
    replay(version("Be bold"), "bold", mode="live")
    assert "bold\n  brief" in command("accept", "--suite", SUITE, "--replay", "b", code=2).stderr

    assert accept(command)[0]["replay_id"] == "bold"
    assert "last renewed" in accept(command, "--replay", "brief", code=3)[0]["reason"]
    assert verdicts(version("Be bold")) == ["identical", "identical"]
