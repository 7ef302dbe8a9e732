import socket
from pathlib import Path

import httpx
import pytest

from replay_engine import UsageError, agent, now, replay_run, tool, uuid4
from tests.support import orders
from tests.support.model_server import fail
from tests.support.orders import (
    Parcel,
    declare,
    doing,
    get_order,
    next_message,
    recorded_runs,
    refund,
    ship,
    stubbed,
)
from tests.support.recording import record


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(orders, "world", {"A1": {"total": 10}})
    return recorded_runs(doing((get_order, "A1"), (refund, "A1", 10)))[0]


def refunding(amount):
    return doing((get_order, "A1"), (refund, "A1", amount))


def test_a_stub_answers_a_write_that_the_recording_lacks_and_is_labelled(run):
    stubbed(refund="accepts")

    result = replay_run(run, refunding(7), on_miss="stub")

    assert result.candidate.output[1] == {"refunded": 7, "by": "stub"}
    assert [step.source for step in result.candidate.steps] == ["log", "stub"]
    assert (result.verdict, result.event.substituted, orders.executed) == ("diverged", 1, [])


def test_a_stub_is_used_only_if_it_is_asked_for(run):
    stubbed(refund="accepts")

    assert replay_run(run, refunding(7)).candidate.stop.kind == "miss"


def test_a_tools_own_sources_take_the_place_of_the_replays(run):
    declare({"ref*": {"on_miss": ["stub"], "stub": f"{orders.STUBS}:accepts"}})
    candidate = doing((get_order, "B2"), (refund, "B2", 7))

    result = replay_run(run, candidate, on_miss="error")

    assert [step.source for step in result.candidate.steps] == ["error", "stub"]


@pytest.mark.parametrize("sources", ["stub,live,error", ["stub", "live", "error"]])
def test_sources_are_tried_in_order_and_none_runs_a_write(run, sources):
    stubbed(refund="passes")

    result = replay_run(run, refunding(7), on_miss=sources)

    assert (result.candidate.steps[1].source, orders.executed) == ("error", [])


def test_when_no_source_answers_the_attempt_stops_with_each_ones_reason(run):
    stubbed(refund="passes")

    stop = replay_run(run, refunding(7), on_miss="stub,history").candidate.stop

    assert stop.kind == "miss"
    assert stop.message.endswith("Its stub passed. It is a write, which history never answers")


def test_an_async_stub_may_read_the_pinned_clock(run):
    stubbed(refund="accepts_later")

    result = replay_run(run, refunding(7), on_miss="stub")

    assert result.candidate.output[1] == {"refunded": 7, "at": now().year}
    assert len(result.candidate.steps) == 2


def test_an_exception_that_the_stub_raises_is_the_tools(run):
    stubbed(refund="sold_out")

    result = replay_run(run, refunding(7), on_miss="stub")

    assert result.candidate.output[1] == "SoldOutError: none left"


def test_a_failed_lookup_is_the_tools_if_the_tool_was_recorded_failing_so(run):
    (failing,) = recorded_runs(doing((get_order, "Z9")))
    stubbed(get_order="looks_up")

    assert replay_run(failing, doing((get_order, "Z8")), on_miss="stub").candidate.output == [
        "KeyError: 'Z8'"
    ]
    assert replay_run(run, doing((get_order, "Z8")), on_miss="stub").verdict == "unjudged"


@pytest.mark.parametrize(
    ("stub", "cause"),
    [
        ("unfinished", "the stub of refund, raised RuntimeError: boom"),
        ("misspelt", "unexpected keyword argument 'order_id'"),
        ("calls_the_tool", "it called refund, and a stub must answer by itself"),
        ("returns_a_function", "which cannot be stored"),
    ],
)
def test_a_broken_stub_is_never_a_verdict_on_the_candidate(run, stub, cause):
    stubbed(refund=stub)

    result = replay_run(run, refunding(7), on_miss="stub,error", check=lambda run: True)

    assert (result.verdict, result.divergences, orders.executed) == ("unjudged", [], [])
    assert result.reason.startswith(f"a stub failed: {orders.STUBS}:{stub}")
    assert cause in result.reason
    assert result.checks[0].outcome == "unknown"


def test_a_stub_is_contained(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        orders.world["port"] = server.getsockname()[1]
        server.setblocking(False)
        stubbed(refund="connects")
        result = replay_run(run, refunding(7), on_miss="stub")
        with pytest.raises(BlockingIOError):
            server.accept()
    stubbed(refund="writes")
    replay_run(run, refunding(7), on_miss="stub")

    assert result.reason.startswith("a stub failed")
    assert not Path("refunds.txt").exists()


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("nowhere:accepts", "there is no module 'nowhere'"),
        (f"{orders.STUBS}:acepts", "Did you mean 'accepts'"),
        (f"{orders.STUBS}:world", "not a function"),
    ],
)
def test_a_stub_that_does_not_import_is_refused_before_anything_runs(run, target, cause):
    declare({"refund": {"stub": target}})

    with pytest.raises(UsageError, match=f"The stub of 'refund'.*{cause}"):
        replay_run(run, refunding(10), on_miss="stub")


def test_a_stub_gets_and_gives_the_tools_own_classes(run):
    stubbed(ship="weighs")
    candidate = agent(name="orders")(lambda: ship(Parcel("A1", 1.5)).weight)

    assert replay_run(run, candidate, on_miss="stub").candidate.output == 3


def test_a_stub_can_keep_a_world_from_the_recording_and_the_steps_so_far(run):
    stubbed(refund="accepts", get_order="keeps_a_world")
    candidate = doing((refund, "A1", 3), (get_order, "A1"), (refund, "A1", 4), (get_order, "A1"))

    output = replay_run(run, candidate, on_miss="stub").candidate.output

    assert output[1::2] == [{"total": 7}, {"total": 3}]


def test_a_recorded_read_is_not_served_after_a_stubbed_write_to_the_same_thing(run):
    stubbed(refund="accepts")

    same = replay_run(run, doing((refund, "A1", 3), (get_order, "A1")), on_miss="stub")
    other = replay_run(run, doing((refund, "B2", 3), (get_order, "A1")), on_miss="stub")

    assert "after the candidate's own call of refund" in same.candidate.stop.message
    assert [step.source for step in other.candidate.steps] == ["stub", "log"]


def test_one_stub_answers_any_tool_or_recorded_value_and_the_time_goes_on(run):
    stubbed(**{"*": "names_its_call"})
    candidate = doing((next_message,), (refund, "B2", 1), (lambda: uuid4().version,))

    result = replay_run(run, candidate, on_miss="stub")

    assert result.candidate.output == [
        "next_message {}",
        'refund {"order_id": "B2", "amount": 1}',
        4,
    ]
    assert [step.source for step in result.candidate.steps] == ["stub", "stub", "live"]
    assert orders.executed == []


def test_a_plain_function_that_returns_a_coroutine_still_returns_one():
    async def fetch(order_id, amount):
        return "done"

    pay = tool(name="refund", effect="write")(lambda order_id, amount: fetch(order_id, amount))

    def paying(amount):
        async def act():
            return await pay("A1", amount)

        return agent(name="orders")(act)

    run = record(paying(10))
    stubbed(refund="accepts")

    assert replay_run(run, paying(7), on_miss="stub").candidate.output["refunded"] == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_miss": "stubs"}, "--on-miss: there is no source 'stubs'"),
        ({"on_miss": "stop,stub"}, "nothing is tried after 'stop'"),
        ({"on_miss": []}, "expected sources"),
        ({"on_miss": "simulate"}, "Add --simulator"),
        ({"on_miss": "simulate", "simulator": "gpt-4o"}, "--simulator is written provider/model"),
        ({"on_miss": "simulate", "simulator": "openai/gpt-4o"}, "needs a key"),
    ],
)
def test_wrong_sources_are_refused(run, options, message):
    with pytest.raises(UsageError, match=message):
        replay_run(run, refunding(10), **options)


@pytest.mark.parametrize(
    ("stub", "status", "text"),
    [("echoes", 200, '"json":{"amount":7}'), ("is_not_found", 404, "no such order")],
)
def test_a_stub_answers_plain_http(model_server, stub, status, text):
    def posting(amount):
        def act():
            response = httpx.post(f"{model_server.url}/refunds", json={"amount": amount})
            return response.status_code, response.text

        return agent(name="orders")(act)

    model_server.script = [fail(400, "no")]
    run = record(posting(10))
    stubbed(**{"POST *": stub})

    output = replay_run(run, posting(7), on_miss="stub").candidate.output

    assert (output[0], text in output[1], len(model_server.requests)) == (status, True, 1)
