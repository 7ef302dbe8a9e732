"""A tool that is not captured never runs in a replay. `paid` would show if it did."""

import json
import os
from pathlib import Path

import pytest

from replay_engine import agent, call_tool, replay_run, tool
from replay_engine.capture import tools
from replay_engine.recording import unrecorded
from tests.support.model_server import Say
from tests.support.recording import record
from tests.support.refunds import client

paid = []


@pytest.fixture(autouse=True)
def nothing_paid(monkeypatch):
    paid.clear()
    monkeypatch.setattr(unrecorded, "_examined", set())


def pay_out(amount):
    paid.append(amount)
    return "RECEIPT"


@tool(effect="read")
def look_up():
    return "open"


def ask(messages, tools=("pay_out", "look_up"), **options):
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    chat = client(os.environ["OPENAI_BASE_URL"]).chat.completions
    return chat.create(model="m", messages=messages, tools=offered, **options).choices[0].message


def loop(dispatch=lambda name, arguments: globals()[name](**arguments), **options):
    @agent(name="loop")
    def run():
        messages = [{"role": "user", "content": "Pay me."}]
        while (message := ask(messages, **options)).tool_calls:
            messages.append(message.to_dict())
            for call in message.tool_calls:
                result = dispatch(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return message.content

    return run


PAY, LOOK = Say(calls=[("pay_out", {"amount": 10})]), Say(calls=[("look_up", {})])


@pytest.mark.parametrize("mode", ["offline", "stepwise", "live"])
def test_a_recorded_request_with_no_step_stops_the_attempt(model_server, mode):
    model_server.script = [LOOK, PAY, "Paid.", LOOK, PAY]
    result = replay_run(record(loop()), loop(), mode)
    assert (result.verdict, paid) == ("unjudged", [10])
    assert result.reason.startswith("unrecorded tool: step 3 asks for the tool pay_out")
    assert '"pay_out" = { effect = "none" }' in result.reason


def test_a_live_model_that_asks_for_one_is_stopped(model_server):
    model_server.script = [LOOK, "Nothing is owed.", PAY]
    result = replay_run(record(loop()), loop(), "live", model="other")
    assert (result.candidate.stop.kind, paid) == ("unrecorded_tool", [])
    assert result.verdict == "diverged"


def test_a_tool_with_the_effect_none_runs(model_server):
    Path("pyproject.toml").write_text('[tool.replay-engine.tools]\npay_out = { effect = "none" }')
    model_server.script = [PAY, "Paid."]
    assert (replay_run(record(loop()), loop()).verdict, paid) == ("identical", [10, 10])


def test_the_recorder_warns_once(model_server, caplog):
    model_server.script = [LOOK, PAY, "Paid."] * 2
    record(loop()), record(loop())
    (warning,) = caplog.messages
    assert "'pay_out'" in warning
    assert "Put @tool on it" in warning


def test_an_agent_that_acts_on_its_last_answer_is_stopped(model_server):
    @agent
    def once():
        (call,) = ask([{"role": "user", "content": "Pay me."}]).tool_calls
        return pay_out(**json.loads(call.function.arguments))

    model_server.script = [PAY]
    assert (replay_run(record(once), once).verdict, paid) == ("unjudged", [10])


def test_so_is_one_whose_tool_is_defined_inside_a_function(model_server):
    @agent
    def once():
        def settle_up(amount):
            paid.append(amount)

        (call,) = ask([{"role": "user", "content": "Pay me."}]).tool_calls
        settle_up(**json.loads(call.function.arguments))

    model_server.script = [Say(calls=[("settle_up", {"amount": 10})])]
    assert (replay_run(record(once), once).verdict, paid) == ("unjudged", [10])


def test_a_captured_tool_that_the_agent_declined_is_no_obstacle(model_server, caplog):
    model_server.script = [LOOK, Say(calls=[("invented", {})]), "I may not."]
    declining = loop(lambda name, arguments: "Declined.")
    assert (replay_run(record(declining), declining).verdict, caplog.messages) == ("identical", [])


@tool
def write_off(amount):
    return "Another agent's tool."


@tool
def pay_back(amount):
    return Bank().pay_back(amount)


class Bank:
    def write_off(self, amount):
        return pay_out(amount)

    def pay_back(self, amount):
        return pay_out(amount)


def test_a_captured_tool_does_not_vouch_for_a_plain_function_of_its_name(model_server, caplog):
    model_server.script = [Say(calls=[("write_off", {"amount": 10})]), "Written off."]
    banker = loop(lambda name, arguments: Bank().write_off(**arguments), tools=["write_off"])
    result = replay_run(record(banker), banker)
    assert (result.verdict, paid) == ("unjudged", [10])
    assert f"the plain function at {__file__}:" in result.reason
    assert "'write_off'" in caplog.text


def test_a_declined_tool_may_have_a_stub_of_its_name(model_server, monkeypatch):
    monkeypatch.setitem(globals(), "write_off_stub", Bank.write_off)
    settings = f'write_off = {{ stub = "{__name__}:write_off_stub" }}'
    Path("pyproject.toml").write_text(f"[tool.replay-engine.tools]\n{settings}")
    model_server.script = [Say(calls=[("write_off", {"amount": 10})]), "I may not."]
    declining = loop(lambda name, arguments: "Declined.", tools=["write_off"])
    assert replay_run(record(declining), declining, on_miss="stub").verdict == "identical"


def test_a_declined_tool_may_call_a_plain_function_of_its_name(model_server, caplog):
    model_server.script = [Say(calls=[("pay_back", {"amount": 10})]), "I may not."]
    declining = loop(lambda name, arguments: "Declined.", tools=["pay_back"])
    assert (replay_run(record(declining), declining).verdict, caplog.messages) == ("identical", [])


def test_a_dispatcher_captures_tools_that_the_recording_never_used(model_server):
    dispatching = loop(lambda name, given: call_tool(name, given, lambda: "ok"), tools=("a", "b"))
    model_server.script = [Say(calls=[("a", {})]), "Done.", Say(calls=[("b", {})])]
    result = replay_run(record(dispatching), dispatching, "live", model="other")
    assert result.candidate.stop.kind == "miss"


@pytest.mark.parametrize("mode", ["offline", "live"])
def test_structured_output_goes_on_working(model_server, mode):
    @agent
    def classify():
        messages = [{"role": "user", "content": "Pay me."}]
        forced = {"type": "function", "function": {"name": "classify"}}
        (call,) = ask(messages, ["classify"], tool_choice=forced).tool_calls
        return ask([*messages, {"role": "user", "content": call.function.arguments}]).content

    model_server.script = [Say(calls=[("classify", {"label": "money"})]), "No."] * 2
    options = {"fork_at": 1} if mode == "live" else {}
    assert replay_run(record(classify), classify, mode, **options).verdict == "identical"


@pytest.mark.parametrize(
    ("name", "arguments", "instructions", "verdict"),
    [
        ("transfer_to_billing", {}, "You do billing.", "identical"),
        ("transfer_to_billing", {}, "You greet.", "unjudged"),
        ("transfer_to_account", {"amount": 5}, "You do billing.", "unjudged"),
    ],
)
def test_a_hand_off_is_one_that_changes_the_agent(
    model_server, name, arguments, instructions, verdict
):
    @agent
    def desk():
        chat = [{"role": "user", "content": "My bill."}]
        message = ask([{"role": "system", "content": "You greet."}, *chat], [name])
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"}
        chat += [message.to_dict(), result]
        return ask([{"role": "system", "content": instructions}, *chat], [name]).content

    model_server.script = [Say(calls=[(name, arguments)]), "Here it is."]
    assert replay_run(record(desk), desk).verdict == verdict


def test_a_react_agent_s_action_is_a_request(model_server):
    @agent
    def react():
        pad = "Tools: pay_out. Question: pay me."
        while "Action:" in (text := ask([{"role": "user", "content": pad}], ()).content):
            pad += f"\n{text}\nObservation: {pay_out(text.split()[-1])}"
        return text

    model_server.script = ["Action: pay_out\nAction Input: 10", "Final Answer: paid"]
    assert (replay_run(record(react), react).verdict, paid) == ("unjudged", ["10"])


def test_a_tool_that_has_lost_its_decorator_does_not_run(model_server, monkeypatch):
    model_server.script = [PAY, "Paid."]
    with monkeypatch.context() as patch:
        patch.setattr(tools, "_declared_tools", {})
        patch.setitem(globals(), "pay_out", tool(pay_out))
        run = record(loop())
    assert ("no longer captured" in replay_run(run, loop()).reason, paid) == (True, [10])
