import os
import pty
import shlex
import shutil
import subprocess
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from replay_engine.log import open_log, open_outbox
from replay_engine.settings import load_settings
from tests.support.desk import CLI, notes, of_kind, record, stored
from tests.support.needs import ROOT
from tests.support.trajectories import AGENT

pytestmark = pytest.mark.usefixtures("desk_project")


def test_a_planted_change_is_published_printed_and_listed(command, log_url, use_log):
    use_log(log_url)
    command("init", "--partitions", 3)
    record(1, 2, 3, 4)

    lines = command("run", "--agent", "desk:generous", "--workers", 2, "--json", code=1).lines

    summary = lines[-1]
    assert (summary["kind"], summary["identical"], summary["diverged"]) == ("summary", 2, 2)
    fields = ("step", "type", "tool", "path", "recorded", "candidate")
    assert [[line[f] for f in fields] for line in of_kind("divergence", lines)] == 2 * [
        [2, "arguments_changed", "refund", "/amount", "10", "9999"]
    ]
    attempts = {(e.run_id, e.baseline_id) for e in stored("replay_topic", "run_started")}
    assert attempts == {(v["attempt_id"], v["run_id"]) for v in of_kind("verdict", lines)}
    assert sorted(map(str, command("results", "--json").lines)) == sorted(map(str, lines))
    assert notes("asked") == notes("refunded") == []


def test_the_documented_command_works_once_the_agent_is_in_the_settings(command):
    Path("pyproject.toml").write_text('[tool.replay-engine]\nagent = "desk:serve"\n')
    record(1, 2)
    record(3, name="other")

    report = command("run", "--topic", "traces", "--from-offset").stdout

    assert "Safe. None of 2 runs diverged." in report


def test_every_real_trajectory_replays_as_identical(
    command, log_url, use_log, topic, recorded_trajectories, monkeypatch
):
    if log_url.startswith("kafka"):
        use_log(log_url)
        command("init", "--partitions", 3)
        # Through the spool, as a recorder would. Acting them out again would double the time.
        with (
            open_log(load_settings(log=recorded_trajectories.log)) as source,
            closing(open_outbox(load_settings())) as outbox,
        ):
            outbox.put(topic, [entry.event for entry in source.read("traces")])
            assert outbox.drain(120)
    else:
        shutil.copy(recorded_trajectories.log, log_url)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert "OPENAI_API_KEY" not in os.environ

    # The server is stopped, and a tool that was executed would fail its run.
    lines = command("run", "--log", log_url, "--agent", AGENT, "--json").lines

    assert Counter(v["verdict"] for v in of_kind("verdict", lines)) == {"identical": 220}
    assert lines[-1]["compared"] == lines[-1]["decisions"] > 2000


def test_the_report_groups_runs_and_its_command_shows_one(command):
    record(1, 2, 4, 6)

    report = command("run", "--agent", "desk:generous", "--results-topic", "r", code=1).stdout

    assert "Changed. 3 of 4 runs diverged." in report
    assert "3 runs: refund.amount 10 → 9999 at step 2" in report
    [typed] = [line for line in report.splitlines() if "$ replay-engine" in line]
    assert "9999" in command(*shlex.split(typed)[2:], code=1).stdout


def test_the_report_opens_with_the_changed_lines_and_recorded_text_stays_text(command):
    record(1)

    report = command("run", "--agent", "desk:hostile", code=1).stdout

    assert report.index("-Be kind.") < report.index("+\\x1b[2J[bold]wiped\\x07")
    assert report.index("What changed") < report.index("Changed. 1 of 1 run")
    assert "\x1b" not in report
    assert "\x07" not in report


def test_a_terminal_gets_a_progress_bar():
    record(1, 2)
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*CLI, "run", "--agent", "desk:serve"],
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "100"},
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)

    assert process.returncode == 0
    assert shown.index(b"Replaying") < shown.index(b"2/2") < shown.index(b"Safe.")


def test_a_wrapper_replays_the_only_name_there_is(command):
    record(1)
    assert command("run", "--agent", "desk:wrapper", "--json").lines[-1]["identical"] == 1

    record(2, name="other")
    error = command("run", "--agent", "desk:wrapper", code=2).stderr
    assert "'desk' (1), 'other' (1)" in error
    assert "--name" in error
    summary = command("run", "--agent", "desk:wrapper", "--name", "desk", "--json").lines[-1]
    assert summary["runs"] == 1


def test_a_run_that_starts_before_the_offset_is_skipped(command):
    record(1)
    record(2)

    summary = command("run", "--agent", "desk:serve", "--from-offset", 1, "--json").lines[-1]

    assert (summary["runs"], summary["skipped"]) == (1, 1)


def test_a_suite_needs_no_log_and_leaves_none(command):
    record(1, 2)
    command("export", "suite.avro")
    shutil.rmtree(".replay-engine")
    flags = ("--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")

    report = command("run", "--suite", "suite.avro", "--agent", "desk:generous", *flags, code=1)

    assert "--suite suite.avro --break-on-divergence" in report.stdout
    assert not Path(".replay-engine").exists()
    assert all("9999" in Path(name).read_text() for name in flags[1::2])


def test_the_debugger_has_the_terminal_in_the_candidates_frame():
    record(2, 4)

    done = subprocess.run(
        [*CLI, "run", "--agent", "desk:generous", "--break-on-divergence"],
        input="p amount\ncontinue\nquit\n",
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert "(Pdb) 9999" in done.stdout
    assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "Interrupted.")


def test_resuming_retries_only_the_unjudged_and_refuses_another_candidate(command):
    record(1, 2, 3)
    typed = ("run", "--agent", "desk:serve", "--mode", "stepwise", "--replay-id", "nightly")

    first = command(*typed, "--max-calls", 2, "--workers", 2, "--json", code=3).lines[-1]
    assert (first["identical"], first["unjudged"], len(notes("asked"))) == (2, 1, 2)

    lines = command(*typed, "--json").lines
    assert (lines[-1]["identical"], len(notes("asked"))) == (3, 3)
    assert len(of_kind("verdict", lines)) == 3
    listed = command("results", "--replay", "night", "--json").lines
    assert [line.get("verdict") for line in listed] == [*["identical"] * 3, None]

    assert "other options" in command(*typed, "--compare", "effects", code=2).stderr
    with open("desk.py", "a") as file:
        file.write("EDITED = True\n")
    assert "other code" in command(*typed, code=2).stderr


def test_a_dry_run_estimates_and_calls_nothing(command):
    record(1, 2, 3)

    typed = ("run", "--agent", "desk:serve", "--mode", "stepwise", "--repeat", 2, "--dry-run")
    [estimate] = command(*typed, "--json").lines

    assert (estimate["runs"], estimate["calls"]) == (3, 12)
    assert notes("asked") == []


def test_a_dry_run_leaves_out_what_a_resumed_replay_has_judged(command):
    record(1, 2, 3)
    typed = ("run", "--agent", "desk:serve", "--mode", "stepwise", "--replay-id", "again")
    command(*typed, "--limit", 2)

    assert command(*typed, "--dry-run", "--json").lines[0]["runs"] == 1


def test_a_live_report_gives_rates_with_intervals(command):
    record(1)

    typed = ("run", "--agent", "desk:terse", "--mode", "stepwise", "--repeat", 2)
    report = command(*typed, "--judge", "desk:same_meaning", code=3).stdout

    assert "too few samples" in report
    assert "4 live model calls; 1 of 1 decision compared" in report
    assert report.count("95% interval") == 2
