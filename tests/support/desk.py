"""A project folder that holds `tests.agents.desk` as `desk.py`, and commands as real processes."""

import json
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from replay_engine import configure, flush
from replay_engine.log import open_log
from replay_engine.log.protocol import Entry
from replay_engine.settings import load_settings
from tests.support.wait import PATIENCE_S, whole_lines

CLI = (sys.executable, "-m", "replay_engine.consumers.cli")
SOURCE = Path(__file__).parents[1] / "agents" / "desk.py"


def record(*orders, name="serve"):
    """Records to the log that the environment names."""
    from tests.agents import desk

    configure(strict=True)
    for order in orders:
        getattr(desk, name)(order)
    assert flush(PATIENCE_S)


def notes(word):
    """The lines beginning with `word` that candidates have left."""
    return [line for line in whole_lines("notes.log") if line.startswith(word)]


def stored(setting, kind):
    """Every event of a kind on the topic that a setting names, repeats included."""
    settings = load_settings()
    with open_log(settings) as log:
        records = log.read(getattr(settings, setting), kinds=[kind])
        return [record.event for record in records if isinstance(record, Entry)]


def scraped(port):
    """Samples by their name and label values."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def of_kind(kind, lines):
    return [line for line in lines if line["kind"] == kind]


class Process:
    """A command in the background, whose output goes to files."""

    def __init__(self, folder, *arguments):
        self._out, self._err = Path(f"{folder}.out"), Path(f"{folder}.err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                list(map(str, arguments)), stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def lines(self):
        return [json.loads(line) for line in whole_lines(self._out)]

    def logged(self, message):
        """Its log records with this message. Fails if it has exited with an error."""
        assert self.popen.poll() in (None, 0), self.stderr
        records = [json.loads(line) for line in whole_lines(self._err)]
        return [record for record in records if record["message"] == message]

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.popen.terminate()
        return self.popen.wait(PATIENCE_S)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


@pytest.fixture
def desk_project(tmp_path, monkeypatch):
    shutil.copy(SOURCE, tmp_path / "desk.py")
    monkeypatch.setenv("REPLAY_ENGINE_ALLOW_WRITE", json.dumps(["notes.log", "killed"]))
    return tmp_path


@pytest.fixture
def use_log(monkeypatch, topic):
    """Points the environment at a log, with three topics that no other test uses."""

    def use(url):
        monkeypatch.setenv("REPLAY_ENGINE_LOG", str(url))
        monkeypatch.setenv("REPLAY_ENGINE_TOPIC", topic)
        monkeypatch.setenv("REPLAY_ENGINE_REPLAY_TOPIC", f"{topic}-replays")
        monkeypatch.setenv("REPLAY_ENGINE_RESULTS_TOPIC", f"{topic}-results")

    return use


@pytest.fixture
def background(tmp_path):
    """Starts `replay-engine` with these arguments, and kills it when the test ends."""
    started = []
    with ExitStack() as stack:

        def start(*arguments, program=CLI):
            started.append(Process(tmp_path / f"process{len(started)}", *program, *arguments))
            stack.callback(started[-1].kill)
            return started[-1]

        yield start
