"""Each example records against a loopback server, and replays with no server, key or tool."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import types
from contextlib import closing
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from replay_engine import flush, list_runs, load_run, replay_run
from tests.support.examples import FOLDER, as_in_a_worker, replay_by_cli
from tests.support.frameworks import calls
from tests.support.needs import ROOT

LOOK_UP = calls(("get_order", {"order_id": "A7"}))
SCRIPTS = {
    "langchain_agent": [LOOK_UP, "It has shipped."],
    "langgraph_graph": [LOOK_UP, "It has shipped."],
    "agents_sdk": [calls(("transfer_to_orders", {})), LOOK_UP, "It has shipped."],
    "pydantic_ai_agent": [
        calls(("get_order", {"order_id": "a7"})),
        LOOK_UP,
        calls(("final_result", {"text": "It has shipped.", "needs_person": False})),
    ],
}


def load(path, monkeypatch, old="", new="", name="example"):
    source = (FOLDER / path).read_text()
    assert old in source
    module = types.ModuleType(name)
    module.__file__ = Path(path).name
    monkeypatch.setitem(sys.modules, "example", module)
    exec(compile(source.replace(old, new, 1), path, "exec"), vars(module))
    return module


def leave_nothing_to_reach(stage, monkeypatch):
    assert flush()
    assert not stage.server.script
    stage.stop()
    monkeypatch.delenv("OPENAI_API_KEY")
    return [load_run(entry.id) for entry in list_runs()]


def first(result):
    return result.verdict, result.divergences[0].type


def test_every_example_is_tested():
    apart = "".join(path.read_text() for path in ROOT.glob("tests/frameworks/*.py"))
    checked = re.findall(r'check_example\(\s*"(\w+)"', apart)
    names = {path.stem for path in FOLDER.glob("frameworks/*.py")}
    assert names == {*SCRIPTS, *checked, "mcp_client", "mcp_server"}
    assert {path.stem for path in FOLDER.glob("services/*.py")} == {"chat", "clerk", "travel"}


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example_records_replays_and_shows_a_change(name, stage, monkeypatch, capsys):
    path, stage.server.script = f"frameworks/{name}.py", list(SCRIPTS[name])
    example = load(path, monkeypatch, name="__main__")
    if name == "pydantic_ai_agent":  # As a script, it keeps its connection until it exits.
        stage.loop.run_until_complete(example.assistant.model.client.close())
    printed = capsys.readouterr().out
    assert "looking up A7" in printed
    assert "It has shipped." in printed
    [run] = leave_nothing_to_reach(stage, monkeypatch)

    def replayed(*edit):
        with as_in_a_worker(run):
            return replay_run(run, load(path, monkeypatch, *edit).support)

    assert replayed().verdict == "identical"
    assert first(replayed("You answer", "You dodge")) == ("diverged", "request_changed")
    assert capsys.readouterr().out == ""


def test_the_mcp_example_replays_through_the_cli_with_its_server_deleted(stage, monkeypatch):
    shutil.copytree(FOLDER / "frameworks", ".", dirs_exist_ok=True)
    stage.server.script = [LOOK_UP, "It has shipped."]
    recording = subprocess.run([sys.executable, "mcp_client.py"], capture_output=True, text=True)
    assert (recording.stdout, "looking up A7" in recording.stderr) == ("It has shipped.\n", True)
    [run] = leave_nothing_to_reach(stage, monkeypatch)
    os.remove("mcp_server.py")

    code, events, printed = replay_by_cli(
        "--agent", "mcp_client:support", "--setup", "mcp_client:lifespan"
    )

    assert (code, events[-1]["identical"]) == (0, 1), printed
    planted = ("call.function.arguments)", "call.function.arguments.lower())")
    example = load("frameworks/mcp_client.py", monkeypatch, *planted)

    async def candidate(question):
        async with example.lifespan():
            return await example.support(question)

    assert first(replay_run(run, candidate)) == ("diverged", "arguments_changed")


def test_each_turn_of_the_chat_service_replays_alone_through_the_cli(stage, monkeypatch, capsys):
    refund = calls(("refund", {"order_id": "A7", "amount": 40}))
    stage.server.script = [LOOK_UP, "It was lost.", refund, "Refunded."]
    with TestClient(load("services/chat.py", monkeypatch).app) as client:
        turns = ({"text": "Where is A7?"}, {"text": "Refund it."}, {"approved": True})
        replies = [client.post("/chat/c1", json=turn).json() for turn in turns]
    assert (replies[1]["asks"][0]["name"], replies[2]) == ("refund", {"reply": "Refunded."})
    assert capsys.readouterr().out == "looking up A7\nrefunding A7\n"
    runs = leave_nothing_to_reach(stage, monkeypatch)
    assert [run.tags for run in runs] == [{"conversation": "c1"}] * 3
    shutil.copy(FOLDER / "services" / "chat.py", ".")
    conversations = Path("conversations.db").read_bytes()

    code, events, printed = replay_by_cli("--agent", "chat:chat", "--setup", "chat:lifespan")

    assert (code, events[-1]["identical"]) == (0, 3), (events, printed)
    assert "refunding" not in printed
    careless = load("services/chat.py", monkeypatch, '{"refund": True}', '{"refund": False}')

    async def candidate(conversation, turn):
        async with careless.lifespan():
            return await careless.chat(conversation, turn)

    result = replay_run(runs[1], candidate)
    assert (*first(result), result.divergences[0].tool) == ("diverged", "tool_added", "refund")
    assert Path("conversations.db").read_bytes() == conversations


def test_the_class_replays_through_the_cli_with_no_connection(stage, monkeypatch):
    two = calls(("in_stock", {"item": "kettle"}), ("in_stock", {"item": "teapot"}))
    stage.server.script = [two, calls(("reserve", {"item": "kettle"})), "One kettle is yours."]
    load("services/clerk.py", monkeypatch, name="__main__")
    [run] = leave_nothing_to_reach(stage, monkeypatch)
    assert [step.status for step in run.steps if step.kind == "tool"] == ["ok", "failed", "ok"]
    shutil.copy(FOLDER / "services" / "clerk.py", ".")

    code, events, printed = replay_by_cli("--agent", "clerk:replayed", "--name", "clerk")

    assert (code, events[-1]["identical"]) == (0, 1), printed
    planted = load("services/clerk.py", monkeypatch, ": self.reserve", ": self.in_stock")
    assert first(replay_run(run, planted.replayed)) == ("diverged", "tool_changed")
    with closing(sqlite3.connect("stock.db")) as stock:
        assert stock.execute("SELECT count FROM stock").fetchall() == [(2,)]


def test_the_travel_desk_replays_and_leaves_its_sessions_alone(stage, monkeypatch):
    stage.server.script = ["yes", calls(("cancel_flight", {})), "It is cancelled."]
    shutil.copy(FOLDER / "services" / "travel.py", ".")
    subprocess.run([sys.executable, "travel.py"], check=True, capture_output=True)
    sessions = Path("sessions.db").read_bytes()

    code, events, printed = replay_by_cli("--agent", "travel:support", "--require-safe")

    assert (code, events[-1]["identical"], "refunding" in printed) == (0, 1, False)
    assert Path("sessions.db").read_bytes() == sessions
