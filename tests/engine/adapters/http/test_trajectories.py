"""Real runs through the real openai SDK, replayed with the server stopped."""

import json
import os

import pytest

from replay_engine import list_runs, load_run, replay_run
from tests.agents import trajectory as actor

pytestmark = pytest.mark.xdist_group("trajectories")


@pytest.fixture(scope="module")
def cases(recorded_trajectories):
    log = recorded_trajectories.log
    runs = [load_run(entry.id, log=log) for entry in list_runs(log=log)]
    return [(recorded_trajectories.trajectories[run.input["case"]], run) for run in runs]


@pytest.fixture(autouse=True)
def nothing_to_reach(monkeypatch):
    """The client points at a server that has stopped, and a tool that executes raises."""
    from tests.support.model_server import ModelServer

    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    actor.client.cache_clear()
    assert not actor.world
    yield
    actor.client.cache_clear()


def test_each_message_is_a_step(cases):
    assert len(cases) == 220
    for trajectory, run in cases:
        for message, step in zip(trajectory.rest, run.steps, strict=True):
            if message["role"] != "assistant":
                assert step.result == message["content"]
                continue
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            assert (step.text, step.revision) == (
                message["content"] or "",
                trajectory.model + "-2024",
            )
            assert [(call.name, call.arguments) for call in step.tool_calls] == [
                (call["name"], json.loads(call["arguments"])) for call in calls
            ]


def test_every_run_replays_as_identical(cases):
    assert {replay_run(run, actor.act).verdict for _, run in cases} == {"identical"}


def counting(run, plant):
    result = replay_run(run, getattr(actor, plant))
    assert result.verdict == "diverged"
    return [(found.type, found.step) for found in result.divergences if found.counts]


@pytest.mark.parametrize(
    ("plant", "applies_to"), [("argument", 202), ("added", 202), ("swapped", 11)]
)
def test_a_changed_added_or_swapped_call_is_found_at_its_step(plant, applies_to, cases):
    expected = {t.case: t.expected(plant) for t, _ in cases if t.expected(plant)}
    assert {t.case: counting(run, plant)[0] for t, run in cases if t.case in expected} == expected
    assert len(expected) == applies_to


def test_a_changed_prompt_a_dropped_call_and_a_changed_output_are_all_found(cases):
    """One pass for the three, since each has to replay every run to its end."""
    found, expected = {}, {}
    for trajectory, run in cases:
        first, *between, last = counting(run, "combined")
        calls = [divergence for divergence in between if divergence[0] != "request_changed"]
        found[trajectory.case] = [first, *calls, last[0]]
        planted = filter(None, map(trajectory.expected, ("prompt", "dropped")))
        expected[trajectory.case] = [*planted, "output_changed"]
    assert found == expected


@pytest.mark.parametrize("plant", ["prompt", "dropped", "output"])
def test_each_of_the_three_is_found_alone(plant, cases):
    """In a sample of the runs, or with REPLAY_ENGINE_TEST_EXHAUSTIVE=1 in all."""
    for trajectory, run in cases[:: 1 if os.environ.get("REPLAY_ENGINE_TEST_EXHAUSTIVE") else 40]:
        if plant == "output":
            assert [kind for kind, _ in counting(run, plant)] == ["output_changed"]
        elif expected := trajectory.expected(plant):
            assert counting(run, plant)[0] == expected, trajectory.case
