"""Runs `replay-engine` as a user does, without importing any private module.

The generators in this folder must also work on a checkout of an old release. That is why they
cannot use the helpers of `tests/support` that import today's internals.
"""

import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from replay_engine.consumers.cli import main

PATIENCE_S = 120
"""A guard against hangs, not a measure of speed."""


@dataclass
class Output:
    code: int | None
    stdout: str
    stderr: str

    @property
    def lines(self):
        """The complete JSON lines of standard output."""
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    def of_kind(self, kind):
        return [line for line in self.lines if line["kind"] == kind]


def cli(*arguments, **variables):
    """Runs a command in this process, which is much quicker than starting another."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with mock.patch.dict(os.environ, variables), redirect_stdout(out), redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
    return Output(code, out.getvalue(), err.getvalue())


def python(*arguments, **variables):
    """Runs this interpreter in a new process."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return Output(done.returncode, done.stdout, done.stderr)


@contextmanager
def background(*arguments):
    """Starts a command that keeps going. Yields a function that returns its output so far."""
    command = [sys.executable, "-m", "replay_engine.consumers.cli", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr)

        def output():
            assert process.poll() is None, f"{arguments} has exited: {err.read_text()}"
            return Output(None, out.read_text(), err.read_text())

        try:
            yield output
        finally:
            process.terminate()
            process.wait(PATIENCE_S)


@contextmanager
def dashboard(*arguments):
    """Starts `serve`. Yields its URL once it has read the log."""
    with background("serve", "--port", 0, *arguments) as output:
        [url] = wait_for(lambda: [w for w in output().stdout.split() if w.startswith("http://")])
        wait_for(lambda: set(json.load(get(f"{url}/healthz")).values()) == {"ok", "live"})
        yield url


def get(url):
    """The open response, whatever its status."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(url, timeout=PATIENCE_S)
    except urllib.error.HTTPError as error:
        return error


def wait_for(condition):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


@contextmanager
def closed_port():
    """Reserves a loopback port that refuses connections for as long as the block lasts."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@contextmanager
def empty_project():
    """Works in a new folder, with none of the developer's settings or keys."""
    theirs = [n for n in os.environ if n.startswith("REPLAY_ENGINE_") or n.endswith("_API_KEY")]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), mock.patch.dict(os.environ):
        for name in theirs:
            del os.environ[name]
        yield
