import gzip
import json
import subprocess
import sys
from pathlib import Path

from tests.engine.importing import samples as s
from tests.support.model_server import ModelServer, Say
from tests.support.scripted_runs import run_cli

CHATS = [{"trial": trial, "messages": s.CHAT} for trial in range(2)]


def test_the_report_says_what_came_in_and_what_was_missing():
    Path("chats.jsonl").write_text(s.lines(CHATS))
    first, again = run_cli("import", "chats.jsonl"), run_cli("import", "chats.jsonl")
    assert (first.exit_code, again.exit_code) == (0, 0)
    assert "Imported 2 runs into traces, with 4 model steps and 2 tool steps." in first.stdout
    assert "2 runs: the source has no tool definitions" in first.stdout
    assert "Imported 0 runs into traces.\nAlready there: 2 runs." in again.stdout


def test_a_broken_record_exits_2_and_loses_no_other():
    Path("chats.jsonl").write_text(s.lines(CHATS[:1]) + "{oops\n" + s.lines(CHATS[1:]))
    result = run_cli("import", "chats.jsonl", "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 2
    assert result.stderr.startswith("chats.jsonl, line 2: it is not valid JSON")
    assert [(line["kind"], line.get("line")) for line in lines] == [
        ("run", 1),
        ("broken", 2),
        ("run", 3),
        ("summary", None),
    ]
    assert len(run_cli("list", "--json").stdout.splitlines()) == 2


def test_a_file_with_no_calls_exits_2():
    Path("spans.json").write_text(s.lines([s.span(1, None, "GET /", 0, 1, {})]))
    result = run_cli("import", "spans.json")
    assert result.exit_code == 2
    assert "Found no model or tool calls" in result.stderr


def test_recorded_text_cannot_drive_the_terminal():
    Path("chats.jsonl").write_text(s.lines([{**CHATS[0], "agent": "a\x1b[2Jb"}, {"\x1b[2J": 1}]))
    result = run_cli("import", "chats.jsonl", color=True)
    assert "a\\x1b[2Jb" in result.stdout
    assert "\x1b" not in result.output


def test_gzip_is_read_from_a_pipe():
    done = subprocess.run(
        [sys.executable, "-m", "replay_engine.consumers.cli", "import", "-", "--tag", "from=pipe"],
        input=gzip.compress(s.lines(CHATS).encode("utf-16")),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert len(run_cli("list", "--tag", "from=pipe", "--json").stdout.splitlines()) == 2


def test_imported_runs_work_with_show_diff_doctor_and_stepwise_mode(monkeypatch):
    Path("runs.jsonl").write_text(s.lines(s.SAMPLES["anthropic"] + s.SAMPLES["otlp"]))
    lines = run_cli("import", "runs.jsonl", "--name", "desk", "--json").stdout.splitlines()
    chat, trace = (json.loads(line)["id"] for line in lines[:2])
    assert "get_order" in run_cli("show", trace).stdout
    assert run_cli("diff", chat, trace, "--compare", "effects").exit_code == 0
    assert "get_order" in run_cli("doctor").stdout

    def answer(seen):
        asks = Say(calls=[("get_order", {"order_id": "8"})])
        return s.ANSWER if seen.json["messages"][-1]["role"] == "tool" else asks

    with ModelServer(answer) as server:
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        flags = ("--mode", "stepwise", "--model", "large", "--base-url", f"{server.url}/v1")
        result = run_cli("run", *flags, "--json")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 1, result.output
    assert [(e["decisions"], e["compared"]) for e in events if e["kind"] == "verdict"] == [
        (2, 2)
    ] * 2
    assert [e["path"] for e in events if e.get("counts")] == ["/order_id"] * 2
    assert [seen.json["tools"] for seen in server.requests] == [s.TOOLS] * 4
