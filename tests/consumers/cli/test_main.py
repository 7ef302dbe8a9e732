import signal
import subprocess
import sys
from pathlib import Path

import pytest

from replay_engine.consumers import exits
from replay_engine.consumers.cli import COMMANDS
from replay_engine.errors import InputError, LogError
from replay_engine.store import reader
from tests.support.scripted_runs import Script, healthy, store

CLI = [sys.executable, "-m", "replay_engine.consumers.cli"]


def raising(monkeypatch, error):
    def select_runs(*arguments):
        raise error

    monkeypatch.setattr(reader, "select_runs", select_runs)


def test_help_names_every_command_and_imports_none():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *CLI[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert [name for name in COMMANDS if f"\n  {name} " not in done.stdout] == []
    assert "click" in imported
    assert not imported & {"pydantic", "rich", "fastavro", "kafka", "sqlite3"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_the_common_flags(command, name):
    text = command(name, *["replay"] * (name == "consume"), "--help").stdout
    for flag in [
        "log",
        "bootstrap-servers",
        "kafka-config",
        "schema-registry",
        "topic",
        "config",
        "debug",
    ]:
        assert f"--{flag} " in text


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (InputError("no such \x1b[2Jfile"), 2, "Error: no such \\x1b[2Jfile\n"),
        (LogError("no broker"), 3, "Error: no broker\n"),
        (KeyError("x"), 3, "Error: unexpected KeyError: 'x'\nAdd --debug to see the traceback.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_an_error_is_a_message_and_an_exit_code(command, monkeypatch, error, code, message):
    raising(monkeypatch, error)
    result = command("list", code=code)
    assert (result.stdout, result.stderr) == ("", message)


@pytest.mark.parametrize("arguments", [("--debug", "list"), ("list", "--debug")])
def test_debug_shows_the_traceback_from_either_side(command, monkeypatch, arguments):
    raising(monkeypatch, LogError("no broker"))
    assert "Traceback" in command(*arguments, code=3).stderr


def test_wrong_usage_exits_2(command):
    assert "Did you mean 'list'?" in command("lsit", code=2).stderr
    assert "not both" in command("list", "--log", "a", "--bootstrap-servers", "b:1", code=2).stderr
    assert "Cannot read" in command("list", "--config", "absent.toml", code=2).stderr


def test_a_flag_beats_the_file_that_config_names(command):
    store(healthy(name="in-file"), log="a.db", topic="one")
    store(healthy(name="by-flag"), log="a.db", topic="two")
    Path("other.toml").write_text('log = "a.db"\ntopic = "one"\n')
    assert "in-file" in command("list", "--config", "other.toml").stdout
    assert "by-flag" in command("list", "--config", "other.toml", "--topic", "two").stdout


@pytest.fixture
def long_run():
    script = Script().tool("read", result=[f"line {n}" for n in range(20_000)]).end()
    store(script)
    return script.id


@pytest.mark.parametrize("flag", ["--json", "--full"])
def test_a_closed_pipe_is_quiet_and_is_no_divergence(long_run, flag):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*CLI, "show", long_run, flag], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", exits.BROKEN_PIPE)


def test_ctrl_c_is_quiet(long_run):
    def default_handling():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    arguments = [*CLI, "show", long_run, "--full"]
    with subprocess.Popen(arguments, preexec_fn=default_handling, **pipes) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"Interrupted.\n", 130)
