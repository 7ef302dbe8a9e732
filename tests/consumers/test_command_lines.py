import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager, suppress
from html import unescape
from pathlib import Path

import httpx
import pytest

from replay_engine.consumers.cli.run import command as run_command
from replay_engine.consumers.command_lines import (
    program,
    reproduce_command,
)
from replay_engine.options import ReplayOptions, ReplayPlan
from replay_engine.settings import load_settings
from tests.support.desk import record
from tests.support.wait import PATIENCE_S, eventually

SCRIPT = Path(sysconfig.get_path("scripts"), "replay-engine")
DEFAULT_PORT = 8765


@pytest.fixture
def new_machine(monkeypatch, tmp_path):
    """The folder after `make demo` has installed: a `.venv` that is not on PATH."""
    Path(".venv").mkdir()
    Path(".venv/bin").symlink_to(SCRIPT.parent)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


def shell(line):
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode in (0, 1), f"{line}\n{done.stderr}"
    assert "Error" not in done.stderr
    return done.stdout


@contextmanager
def dashboard(line):
    """Runs a line that ends in `serve`, and yields a function that gets one of its pages."""
    with subprocess.Popen(
        line, shell=True, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            url = next((row.split()[4] for row in process.stdout if "dashboard is at" in row), None)
            assert url, line
            with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE_S) as client:
                eventually(lambda: "loading" not in client.get("/healthz").text)
                yield lambda address: client.get(address).text
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def on_a_free_port(line):
    """As printed, unless something else on this machine has the default port."""
    with suppress(OSError), socket.create_server(("127.0.0.1", DEFAULT_PORT)):
        return line
    return f"{line} --port 0"


def printed(text):
    return re.findall(r"^ +\$ (.*)", text, re.MULTILINE)


def to_copy(page):
    boxes = re.findall(r'<div class="command"><pre>(.*?)</pre>', page)
    return [unescape(re.sub(r"</?span>", "", box)) for box in boxes]


def in_prose(page):
    return unescape(re.search(r"a command like <code>(.*?)</code>", page)[1])


def test_the_program_is_named_so_that_the_shell_finds_this_installation(monkeypatch, tmp_path):
    assert program() == program(portable=True) == ["replay-engine"]

    another = tmp_path / "replay-engine"
    another.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (program(), program(portable=True)) == ([str(SCRIPT)], ["replay-engine"])

    monkeypatch.chdir(SCRIPT.parent)
    assert program() == program(portable=True) == ["./replay-engine"]


def test_without_a_script_the_program_is_python(monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: "nowhere")
    assert program() == [sys.executable, "-m", "replay_engine.consumers.cli"]
    assert program(portable=True) == ["replay-engine"]


@pytest.mark.usefixtures("new_machine")
def test_what_the_demo_and_then_its_dashboard_print_runs_as_printed():
    *diffs, listing, serve, own = printed(shell(".venv/bin/replay-engine demo"))

    assert serve == ".venv/bin/replay-engine serve --demo"
    assert [shell(line).count("\ndiverged") for line in diffs] == [1, 1, 1, 1]
    assert shell(listing).count("support") == 48
    assert "--agent" in shell(own)
    with dashboard(on_a_free_port(serve)) as page:
        faulty = re.search(r'href="(/replays/[^"]+)" data-item><b>[^<]*faulty', page("/"))[1]
        run = re.search(r'href="(/replays/[^"]+/runs/[^"]+)"', page(f"{faulty}?verdict=diverged"))[
            1
        ]
        [reproduce] = to_copy(page(run))
    assert "Changed. 1 of 1 run diverged." in shell(reproduce)


@pytest.mark.usefixtures("new_machine")
def test_without_the_dashboard_the_demo_suggests_a_report(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)

    shell(printed(command("demo", "--log", "my log.db").stdout)[-2])

    report = Path("demo.html").read_text()
    assert {line.split(" --run ")[0] for line in to_copy(report)} == {"replay-engine run"}
    assert sys.prefix not in report


@pytest.mark.usefixtures("new_machine", "desk_project")
def test_what_an_empty_dashboard_prints_runs_as_printed(monkeypatch):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    Path("traces.jsonl").write_text(json.dumps({"messages": chat}))
    Path("pyproject.toml").write_text('[tool.replay-engine]\nagent = "desk:serve"\n')
    with dashboard(".venv/bin/replay-engine serve --port 0 --log 'my log.db'") as page:
        [record_and_serve] = to_copy(page("/"))
        with dashboard(record_and_serve) as demo:
            assert "agents:faulty" in demo("/")

        assert to_copy(page("/runs")) == []
        assert "Imported 1 run" in shell(in_prose(page("/runs")))
        with monkeypatch.context() as recorder:
            recorder.setenv("REPLAY_ENGINE_LOG", "my log.db")
            record(1)
        eventually(lambda: "desk" in page("/runs"))

        replay, serve = to_copy(page("/"))
        with dashboard(serve) as demo:
            assert "agents:faulty" in demo("/")
        assert "Safe." in shell(replay)
        eventually(lambda: "No replays yet" not in page("/"))


def test_the_usual_command_is_short():
    plan = ReplayPlan(replay_id="r", agent="app:support", topic="traces")
    command = reproduce_command(plan, "abc", load_settings())
    assert command == "replay-engine run --run abc --agent app:support"


def test_a_shell_takes_recorded_text_as_words_and_runs_none_of_it(tmp_path):
    text = "a'; touch ran; $(touch ran) `touch ran` \"\n"
    plan = ReplayPlan(replay_id="r", agent=text, suite="my suite.avro")
    command = reproduce_command(plan, "--help", load_settings())
    printer = shlex.join(
        [sys.executable, "-Sc", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    )
    printed = subprocess.check_output(command.replace("replay-engine", printer, 1), shell=True)
    assert json.loads(printed) == [
        "run",
        "--run=--help",
        "--agent",
        text,
        "--suite",
        "my suite.avro",
    ]
    assert not (tmp_path / "ran").exists()


def test_run_accepts_the_command_for_every_option_and_no_credential_is_in_it(tmp_path):
    (tmp_path / "PROMPT_FILE").touch()
    options = ReplayOptions(
        mode="stepwise",
        model="next",
        system_prompt="Be brief.",
        base_url="http://ann:secret@localhost:1/v1?key=secret",
        set={"stop": ["a b"]},
        only="gpt.*",
        on_miss="error",
        compare="effects",
        judge="app:judge",
        repeat=3,
        allow_hosts=("localhost:1",),
        allow_provider_tools=True,
    )
    plan = ReplayPlan(replay_id="r", options=options, setup="app:up", topic="t", replay_topic="c")
    command = reproduce_command(plan, "abc", load_settings(log="other.db", results_topic="out"))
    flags = run_command.make_context("run", shlex.split(command)[2:]).params
    assert "secret" not in command
    assert (flags["log"], flags["topic"], flags["results_topic"]) == ("other.db", "t", "out")
    assert flags["no_agent"]
    for name in options.model_fields_set - {"allow_hosts"}:
        assert f"--{name.replace('_', '-')}" in shlex.split(command)


def test_an_empty_page_names_the_log_and_the_topics_that_it_shows(serve):
    client = serve(load_settings(log="x.db", topic="t", results_topic="out"))
    assert in_prose(client.get("/").text) == (
        "replay-engine run --agent your_module:your_agent --log x.db --topic t --results-topic out"
    )
    assert in_prose(client.get("/runs").text) == (
        "replay-engine import --log x.db --topic t traces.jsonl"
    )
