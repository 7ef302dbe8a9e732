"""Misses, checks and conversations through workers, the log, the reports and the dashboard."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from replay_engine import load_run
from tests.support.desk import of_kind, stored
from tests.support.examples import run_script
from tests.support.needs import ROOT
from tests.support.orders import declare
from tests.support.wait import eventually

CHECKS = ("--check", "app:notified", "--check", "app:booked")
PAST = ("--on-miss", "stub,history", *CHECKS)
GATE = ("--gate", "checks")


def record(calls="[desk(seat) for seat in (1, 2, 3, 4)]"):
    shutil.copy(ROOT / "tests/agents/bookings.py", "app.py")
    declare({"notify": {"stub": "app:notify_stub"}})
    run_script("-c", f"from app import *; {calls}; import replay_engine; replay_engine.flush()")


def answers(lines):
    keys = ("answer", "fixed", "broken", "same", "unknown")
    return {one["check"]: tuple(map(one.get, keys)) for one in of_kind("check_summary", lines)}


@pytest.mark.parametrize("log", ["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def test_a_fix_that_leaves_the_recording_passes_the_gate(command, log, use_log, request):
    use_log(f"kafka://{request.getfixturevalue('kafka')}" if log == "kafka" else "log.db")
    record()

    lines = command("run", "--agent", "app:fixed", *PAST, *GATE, "--json").lines

    assert answers(lines) == {"notified": ("better", 4, 0, 0, 0), "booked": ("same", 0, 0, 4, 0)}
    first = of_kind("check", lines)[0]
    assert (first["recorded"], first["candidate"], first["control"]) == (0, 1, None)
    assert (first["outcome"], first["substituted"]) == ("fixed", 2)
    published = stored("checks_topic", "check") + stored("checks_topic", "check_summary")
    assert len(published) == 10
    assert answers(command("results", "--json").lines) == answers(lines)
    shown = command("show", first["attempt_id"]).stdout
    assert "substituted: history" in shown
    assert "substituted: stub" in shown


def test_the_default_gate_still_fails_on_any_divergence(command):
    record()

    report = command("run", "--agent", "app:fixed", *PAST, code=1).stdout

    assert report.index("Better. notified: 4 fixed, 0 broken") < report.index("Changed.")


def test_a_broken_run_fails_the_gate_and_opens_every_report(command, serve):
    record()
    files = ("--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    command("run", "--agent", "app:fixed", *PAST, *GATE)

    report = command("run", "--agent", "app:careless", *PAST, *GATE, *files, code=1).stdout

    (broken,) = [one for one in stored("checks_topic", "check") if one.outcome == "broken"]
    assert load_run(broken.run_id).input == {"seat": 2}
    assert "Worse. booked: 0 fixed, 1 broken, 3 same" in report
    assert f"broken: {broken.run_id[-12:]}" in report
    assert Path("r.md").read_text().startswith("## Checks\n\n**Better**: `notified`")
    assert "pass → fail" in Path("r.html").read_text()
    failures = ElementTree.parse("r.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failures] == ["booked"]
    client = serve()
    checks = client.get(f"/api/replays/{broken.replay_id}").json()["checks"]
    assert [one["answer"] for one in checks] == ["better", "worse"]
    page = client.get(f"/replays/{broken.replay_id}").text
    assert "mean score in each replay, oldest first: 1, 0.75." in page
    assert 'class="partial"' not in page
    side_by_side = client.get(f"/replays/{broken.replay_id}/runs/{broken.run_id}").text
    assert "substituted: stub" in side_by_side


def test_misses_are_counted_by_tool_with_the_setting_that_carries_them_on(command):
    record()
    options = ("run", "--agent", "app:fixed", *CHECKS, *GATE)

    first = command(*options, code=3).stdout
    second = command(*options, "--on-miss", "history", code=3).stdout

    assert "Cannot tell. booked: 0 fixed, 0 broken, 4 unknown" in first
    assert "4 runs stopped at the read get_seat" in first
    assert "pass --on-miss history." in first
    assert "4 runs stopped at the write notify" in second
    assert "pass --on-miss history,stub." in second


def test_a_stubs_fault_is_named_with_its_line(command):
    record()
    declare({"notify": {"stub": "app:broken_stub"}})
    failed = command("run", "--agent", "app:fixed", *PAST, code=3).stdout
    declare({"notify": {"stub": "app:no_stub"}})
    refused = command("run", "--agent", "app:fixed", *PAST, code=2).stderr

    assert "app:broken_stub, the stub of notify, raised KeyError: 1 (app.py:" in failed
    assert "app has no 'no_stub'" in refused


def test_checks_are_contained_and_one_that_raises_gives_its_line(command, monkeypatch):
    record()
    checks = ("--check", "app:raises", "--check", "app:connects")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        lines = command("run", "--agent", "app:desk", *checks, *GATE, "--json", code=3).lines
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()

    raised, refused = (one["reason"] for one in of_kind("check", lines)[:2])
    assert ("raised TypeError" in raised, "(app.py:" in raised) == (True, True)
    assert "may not connect" in refused


def test_live_repeats_publish_every_attempt_and_one_verdict_for_each_run(command):
    record("[blunt(seat) for seat in (1, 2)]")
    live = ("--mode", "live", "--repeat", 3, "--control", "app:blunt", "--check", "app:agreed")

    lines = command("run", "--agent", "app:polite", *live, *GATE, "--workers", 2, "--json").lines

    (summary,) = of_kind("check_summary", lines)
    assert (summary["answer"], summary["p_value"]) == ("better", pytest.approx(0.005))
    assert (len(stored("replay_topic", "run_ended")), len(of_kind("verdict", lines))) == (12, 2)
    assert lines[-1]["live_model_calls"] == 12


def test_a_dry_run_counts_the_simulators_and_the_rubrics_calls(command, model_server):
    record()
    helpers = ("--simulator", "openai/gpt-4o", "--judge", "openai/gpt-4o", "--rubric", "Is kind.")
    options = ("run", "--agent", "app:fixed", "--on-miss", "simulate", *helpers, "--dry-run")

    (estimate,) = command(*options, "--json").lines

    assert (estimate["simulator_calls"], estimate["rubric_calls"], estimate["calls"]) == (8, 8, 16)
    assert (estimate["cost"] > 0, model_server.requests) == (True, [])
    assert "8 are the simulator's" in command(*options).stdout


def test_workers_share_max_calls_with_the_simulator(command, model_server):
    record()
    model_server.script = lambda _: '{"result": "sent"}'
    simulating = ("--on-miss", "history,simulate", "--simulator", "openai/m", "--max-calls", 3)

    report = command("run", "--agent", "app:fixed", *simulating, *CHECKS, *GATE, code=3).stdout

    assert len(model_server.requests) == 3
    assert "Cannot tell. notified: 0 fixed, 0 broken, 1 unknown" in report
    assert "On simulated answers: 3 fixed, 0 broken, 0 same. If those are right: better." in report


def test_selecting_one_turn_replays_its_whole_conversation_across_workers(command):
    record("[turn(*one) for one in [('ada', 1), ('bob', 2), ('ada', 3), ('ada', 4)]]")
    middle = stored("topic", "run_started")[2].run_id
    options = ("run", "--agent", "app:turn_with_text", "--run", middle, "--workers", 2, "--json")
    command(*options)

    lines = command(*options, "--conversations", code=1).lines

    assert [one["verdict"] for one in of_kind("verdict", lines)] == ["identical", *["diverged"] * 2]
    assert "may no longer fit from turn 3 on" in lines[-1]["details"]
    assert "without --follow" in command("consume", "replay", "--conversations", code=2).stderr


def test_the_two_consumers_carry_history_and_checks_between_them(background):
    record()
    replayer = background("consume", "replay", "--agent", "app:fixed", *PAST)
    differ = background("consume", "diff", "--json")

    eventually(lambda: len(of_kind("verdict", differ.lines)) == 4)

    assert (replayer.stop(), differ.stop()) == (0, 0)
    assert [one.outcome for one in stored("checks_topic", "check")] == ["fixed", "same"] * 4


def test_accept_takes_stubbed_runs_only_on_request_and_the_suite_keeps_the_labels(command):
    record()
    command("export", "suite.avro")
    suite = ("--suite", "suite.avro")
    command("run", *suite, "--agent", "app:fixed", *PAST, code=1)

    refused = command("accept", *suite, code=3).stdout
    command("accept", *suite, "--allow-substituted")

    assert "--allow-substituted" in refused
    run_id = stored("topic", "run_started")[0].run_id
    (shown,) = command("show", run_id, *suite, "--json").lines
    assert [step["substitute"] for step in shown["steps"]] == [None, "history", "stub", None]
    again = command("run", *suite, "--agent", "app:fixed", "--require-safe").stdout
    assert "4 identical" in again
    assert "accepted with an answer to notify from stub" in again


def test_accept_never_takes_a_simulated_answer(command, model_server):
    record()
    model_server.script = lambda _: '{"result": "sent"}'
    command("export", "suite.avro")
    simulating = ("--on-miss", "history,simulate", "--simulator", "openai/m")
    command("run", "--suite", "suite.avro", "--agent", "app:fixed", *simulating, code=1)

    refused = command("accept", "--suite", "suite.avro", "--allow-substituted", code=3).stdout

    assert "0 accepted, 0 unchanged, 4 refused" in refused


def test_doctor_rates_history(command):
    record("[desk(seat) for seat in (1, 1, 1, 2)]")

    assert "get_seat        4       75%  100% (3 of 3)" in command("doctor").stdout
    assert command("doctor", "--json", "--history").lines[-1] == {
        "check": "history",
        "tool": "get_seat",
        "calls": 4,
        "answered": 3,
        "right": 3,
    }


def test_pytest_gates_on_checks_with_the_suite_as_history(command):
    record()
    command("export", "suite.avro")
    shutil.rmtree(".replay-engine")
    Path("test_app.py").write_text(
        "import app, pytest\n"
        "options = dict(on_miss='stub,history', gate='checks')\n"
        "options['check'] = [app.notified, 'app:booked']\n"
        "@pytest.mark.replay_suite('suite.avro', **options)\n"
        "@pytest.mark.parametrize('name', ['app:fixed', 'app:careless'])\n"
        "def test_it(replay, name):\n"
        "    replay(name)\n"
    )
    plain = os.environ | {"PYTHONWARNINGS": ""}

    done = subprocess.run(
        [sys.executable, "-m", "pytest"], capture_output=True, text=True, env=plain
    )

    assert "1 failed, 7 passed" in done.stdout
    assert "broken booked: pass → fail" in done.stdout
