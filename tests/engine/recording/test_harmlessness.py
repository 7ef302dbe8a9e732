import os
import random
import signal
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from replay_engine import (
    RecordingError,
    agent,
    configure,
    flush,
    list_runs,
    load_run,
    replay_run,
    tool,
)
from replay_engine.recording import counters
from tests.support.recording import record, record_all


@tool(effect="read")
def echo(value):
    return value


@agent
def helper():
    return echo("inner")


@agent
def speak(text="hello"):
    helper()
    return echo(text)


def test_a_log_that_cannot_be_written_is_logged_and_counted(caplog):
    Path("file").touch()
    configure(log="file/log.db")
    before = counters.snapshot()
    assert [speak(), speak()] == ["hello", "hello"]
    assert not flush()
    assert counters.snapshot()["events_dropped"] > before["events_dropped"]
    assert counters.snapshot()["failures"] > before["failures"]


def test_strictness_raises_the_recorders_failures():
    Path("file").touch()
    configure(log="file/log.db", strict=True)
    with pytest.raises(RecordingError, match="file"):
        speak()


def test_broken_settings_do_not_break_the_agent(caplog):
    counters.reset()
    Path("pyproject.toml").write_text("[tool.replay-engine]\nredcat = 1")
    assert speak() == "hello"
    assert "Did you mean 'redact'?" in caplog.text


def test_a_failing_redaction_stores_nothing_raw_and_leaves_the_run_incomplete():
    def fussy(text):
        if "inner" in text:
            raise ValueError(text)
        return text

    configure(redact=fussy)
    results = []
    (run,) = record_all(lambda: results.append(speak()))
    assert (results, run.status) == (["hello"], "incomplete")
    assert "inner" not in repr(run.events)
    assert replay_run(run, speak).verdict == "unjudged"


def test_sampling_keeps_whole_runs_and_leaves_the_agents_dice_alone():
    configure(sample=0.5)
    random.seed(1)
    runs = record_all(lambda: [speak() for _ in range(60)])
    assert random.random() == random.Random(1).random()
    assert 5 < len(runs) < 55
    assert {(run.name, len(run.steps)) for run in runs} == {("speak", 2)}


def test_a_log_that_is_off_writes_nothing(tmp_path):
    configure(log="off")
    assert (speak(), flush(), list(tmp_path.iterdir())) == ("hello", True, [])


def test_the_log_is_readable_by_its_owner_only():
    record(speak)
    assert stat.S_IMODE(os.stat(".replay-engine/log.db").st_mode) == 0o600


def test_a_result_past_the_limit_is_marked_and_the_agent_carries_on():
    @tool(effect="read")
    def screenshot():
        return "x" * (65 << 20)

    @agent
    def look():
        return len(screenshot())

    run = record(look)
    assert (run.output, run.steps[0].status) == (65 << 20, "too_large")
    result = replay_run(run, look)
    assert (result.verdict, "64 MiB" in result.reason) == ("unjudged", True)


def run_script(body):
    prelude = """
        import multiprocessing, os, signal, time
        from replay_engine import agent, list_runs, load_run, tool

        @tool
        def act(how):
            if how == "die":
                # The writer stores this call in the background, and is not told to hurry.
                while [len(load_run(e.id).steps) for e in list_runs(status="incomplete")] != [2]:
                    time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGKILL)

        @agent
        def work(how):
            act("first")
            act(how)
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(body)
    return subprocess.run([sys.executable, "-c", code], timeout=60).returncode


def test_a_run_survives_a_kill_as_soon_as_it_returns():
    assert run_script("work('x'); os.kill(os.getpid(), signal.SIGKILL)") == -signal.SIGKILL
    assert [entry.status for entry in list_runs()] == ["ok"]


def test_a_run_killed_midway_shows_the_call_in_flight():
    assert run_script("work('warm'); work('die')") == -signal.SIGKILL
    (entry,) = list_runs(status="incomplete")
    assert [step.status for step in load_run(entry.id).steps] == ["ok", "unanswered"]


def test_forked_children_record_their_own_runs_and_do_not_spoil_their_parents():
    script = """
        @agent
        def forking():
            act("before")
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(work, "abcd")
                pool.map(act, "ef")
            act("after")

        forking()
    """
    assert run_script(script) == 0
    assert sorted((e.name, e.status) for e in list_runs()) == [
        ("forking", "ok"),
        *[("work", "ok")] * 4,
    ]
