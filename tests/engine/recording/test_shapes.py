"""Agents and tools as real code has them: behind other decorators, caches and plain functions."""

import asyncio
import dataclasses
import functools
import os
import threading
from decimal import Decimal
from pathlib import Path

import httpx
import pydantic
import pytest

from replay_engine import agent, call_tool, flush, list_runs, load_run, replay_run, tool
from tests.support.recording import record, record_all
from tests.support.wait import eventually


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def with_database(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("database", *args, **kwargs)

    return wrapper


@pytest.mark.parametrize("defaults", [(), ("EUR",)])
def test_a_tool_whose_decorator_adds_an_argument_does_not_run_at_replay(defaults):
    paid = []

    def refund(database, amount, currency):
        paid.append(amount)

    def desk(database, order, currency):
        refund(amounts.pop(0), *(() if defaults else ("EUR",)))

    refund.__defaults__ = desk.__defaults__ = defaults
    refund, desk = tool(with_database(refund)), agent(with_database(desk))
    amounts = [10, 10, 9999]
    run = record(desk, "A1", *(() if defaults else ("EUR",)))
    assert [replay_run(run, desk).verdict for _ in range(2)] == ["identical", "diverged"]
    assert paid == [10]


@tool(effect="read")
@passing
async def look(key):
    if key is None:
        raise KeyError(key)
    return (key,)


async def answer():
    with pytest.raises(KeyError):
        await look(None)
    return await look("a")


async def stream():
    yield await answer()


def pieces():
    yield asyncio.run(answer())


@pytest.mark.parametrize("inner", [answer, stream, pieces])
def test_a_plain_function_that_hands_back_the_work_is_followed_to_its_end(inner):
    outer = agent(passing(inner))
    run = record(outer)
    assert [(step.status, step.result) for step in run.steps] == [("failed", None), ("ok", ["a"])]
    assert replay_run(run, outer).verdict == "identical"


def test_an_async_generator_that_is_left_as_the_loop_closes_was_left_early():
    @agent
    async def counting():
        for number in range(3):
            yield call_tool("count", {}, lambda number=number: number)

    async def read_one():
        async for _ in counting():
            break

    (run,) = record_all(lambda: asyncio.run(read_one()))
    assert (run.status, replay_run(run, counting).verdict) == ("ok", "identical")


def test_a_cached_tool_keeps_its_methods():
    cached = tool(functools.cache(lambda: 1))
    cached()
    assert cached.cache_info().currsize == 1


@dataclasses.dataclass
class Approve:
    order: int

    def __post_init__(self):
        self.label = f"order {self.order}"


class Reject(Approve):
    pass


@pytest.mark.parametrize(
    ("recorded", "candidate"), [(Approve(1), Reject(1)), (Decimal(1), "1"), (b"abc", "YWJj")]
)
@pytest.mark.parametrize("where", ["arguments_changed", "output_changed"])
def test_another_type_with_the_same_json_is_a_divergence(recorded, candidate, where):
    def deciding(value):
        argument, output = (value, None) if where == "arguments_changed" else (None, value)
        return agent(name="decide")(lambda: call_tool("act", {"how": argument}, int) or output)

    result = replay_run(record(deciding(recorded)), deciding(candidate))
    assert (result.verdict, result.divergences[0].type) == ("diverged", where)


def test_what_a_dataclass_derived_comes_back():
    labelled = agent(lambda: call_tool("get", {}, lambda: Approve(1), returns=Approve).label)
    assert replay_run(record(labelled), labelled).verdict == "identical"


def test_a_generators_return_value_is_not_passed_over():
    @agent
    def returning():
        yield call_tool("get", {}, int)
        return "verdict"

    assert replay_run(record(returning), returning).verdict == "unjudged"


def test_a_keyword_does_not_hide_a_positional_argument_of_its_name():
    act = tool(lambda a, /, **more: None)
    run = record(agent(name="x")(lambda: act(1, a=2)))
    assert replay_run(run, lambda: act(9, a=2)).verdict == "diverged"


def not_found():
    request = httpx.Request("GET", "https://user:secret@example.com/?api_key=secret")
    httpx.Response(404, json={"why": "gone"}, request=request).raise_for_status()


def invalid():
    pydantic.TypeAdapter(dict[str, int]).validate_python({"n": "x"})


def grouped():
    raise ExceptionGroup("several", [KeyError("a")]) from OSError("disk")


@pytest.mark.parametrize(
    ("fail", "kind", "read", "verdict"),
    [
        (
            not_found,
            httpx.HTTPStatusError,
            lambda e: (e.response.status_code, e.response.json()),
            "identical",
        ),
        (not_found, httpx.HTTPStatusError, lambda e: e.request.method, "unjudged"),
        (invalid, pydantic.ValidationError, lambda e: (e.errors(), str(e)), "identical"),
        (grouped, ExceptionGroup, lambda e: repr((e.exceptions, e.__cause__)), "identical"),
    ],
)
def test_what_the_agent_reads_of_an_exception_is_faithful_or_unjudged(fail, kind, read, verdict):
    @agent
    def handling():
        try:
            call_tool("try", {}, fail)
        except kind as error:
            return read(error)

    run = record(handling)
    assert "secret" not in repr(run.events)
    assert (run.status, replay_run(run, handling).verdict) == ("ok", verdict)


def test_a_change_of_folder_moves_neither_the_log_nor_the_redaction(tmp_path):
    Path("project").mkdir()
    Path("project/pyproject.toml").write_text("[tool.replay-engine]\nredact.paths = ['card']")
    paying = agent(lambda card: None)
    for folder in ("project", "..", "project"):
        os.chdir(folder)
        paying("4111")
    assert flush()
    assert ["redacted" in load_run(entry.id).input["card"] for entry in list_runs()] == [True] * 3


def test_a_writer_that_is_replaced_ends_its_thread():
    before = set(threading.enumerate())
    for _ in range(3):
        record(agent(lambda: None))
    writers = [t for t in set(threading.enumerate()) - before if t.name == "replay-engine-writer"]
    eventually(lambda: sum(thread.is_alive() for thread in writers) <= 1)
    assert sum(thread.is_alive() for thread in writers) == 1
