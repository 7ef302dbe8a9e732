"""Records an example in a process of its own, and replays it through the command line."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from replay_engine import list_runs, load_run
from replay_engine.options import ReplayOptions
from replay_engine.replaying.sandbox.process import replaying
from replay_engine.replaying.sandbox.variables import variables_for, variables_set
from tests.support.needs import ROOT

FOLDER = ROOT / "examples"


def replay_by_cli(*arguments, **variables):
    """`replay-engine run`: its exit code, its events, and what the candidate printed."""
    command = [Path(sys.executable).with_name("replay-engine"), "run", "--json", "--workers", "1"]
    options = {"capture_output": True, "text": True, "timeout": 200, "env": os.environ | variables}
    done = subprocess.run([*command, *arguments], **options)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def verdicts_in(events):
    return [(one["verdict"], one["reason"]) for one in events if one["kind"] == "verdict"]


def run_script(*arguments, **variables):
    options = {"capture_output": True, "text": True, "env": os.environ | variables}
    done = subprocess.run([sys.executable, *arguments], **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def record_and_replay(source, calls, *flags, recording=(), replaying=()):
    """Saves the source as `app.py`, makes the calls, and gives the verdicts of `app:main`.

    `recording` and `replaying` are the environment variables of the two processes.
    """
    Path("app.py").write_text(textwrap.dedent(source))
    run_script("-c", f"from app import *; {calls}", **dict(recording))
    _, events, printed = replay_by_cli("--agent", "app:main", *flags, **dict(replaying))
    return verdicts_in(events) or printed


@contextmanager
def as_in_a_worker(run):
    """Surrounds the import of a candidate: it reaches nothing, and has the run's dummy keys."""
    options = ReplayOptions()
    with replaying(options), variables_set(variables_for(run.typed_details, options)):
        yield


def files_here():
    """The contents of every file in this folder, but for the log and compiled code."""
    files = (path for path in Path().rglob("*") if path.is_file())
    kept = (path for path in files if not {".replay-engine", "__pycache__"} & set(path.parts))
    return {str(path): path.read_bytes() for path in kept}


def check_example(name, script, stage, monkeypatch):
    """Records both runs of the example. Each then replays alone, and a planted change shows."""
    source = (FOLDER / "frameworks" / f"{name}.py").read_text()
    Path("app.py").write_text(source)
    Path("planted.py").write_text(source.replace("You answer", "You dodge"))
    stage.server.script = list(script)
    printed = run_script("app.py")
    assert ("looking up A7" in printed, stage.server.script) == (True, []), printed
    stage.stop()
    for variable in stage.server.environment:
        if "KEY" in variable:
            monkeypatch.delenv(variable)
    first, second = (load_run(entry.id) for entry in list_runs())
    before = files_here()

    # The later turn goes first, so that it cannot get its history from the earlier one.
    runs = ("--run", second.id, "--run", first.id)
    code, events, printed = replay_by_cli("--agent", "app:support", "--require-safe", *runs)

    assert (code, verdicts_in(events)) == (0, [("identical", None)] * 2), (
        f"{verdicts_in(events)} {events[-1:] and events[-1]['details']} {printed}"
    )
    assert "looking up" not in printed
    _, events, _ = replay_by_cli("--agent", "planted:support")
    assert [verdict for verdict, _ in verdicts_in(events)] == ["diverged"] * 2
    assert events[0]["type"] == "request_changed"
    assert files_here() == before
    return first, second
