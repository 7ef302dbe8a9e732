"""A framework of the test's own, whose adapter is found by its entry point."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.examples import replay_by_cli, verdicts_in
from tests.support.versions import fake_distribution

FRAMEWORK = """
    class Tool:
        def __init__(self, function):
            self.name, self.function = function.__name__, function

        def run(self, **arguments):
            return self.function(**arguments)

    class Runner:
        def ask(self, tool):
            return tool.run(order_id="A7")
"""
ADAPTER = """
    from replay_engine.adapters import Adapter, as_step, with_attributes, wrap

    def run(method, tool, /, **arguments):
        step = as_step(tool.name, tool.function)
        return method(with_attributes(tool, function=step), **arguments)

    def patch(module):
        wrap(module.Tool, "run", run)
        {more}

    ADAPTER = Adapter(
        distribution="acme",
        versions=">=2,<3",
        captures="tools",
        patches={{"acme": patch}},
        used_through={used_through},
    )
"""
APP = """
import acme
from replay_engine import agent, now

def get_order(order_id):
    print("looking up")
    return "shipped"

@agent
def main(uses_acme):
    return now() and uses_acme and acme.Runner().ask(acme.Tool(get_order))

if __name__ == "__main__":
    print(main(False), main(True), hasattr(acme.Tool.run, "__wrapped__"))
"""


def recorded_with(version, more="", used_through=("acme:Runner.ask",), entry="ADAPTER"):
    """Records a run that does not use the framework and one that does."""
    fake_distribution("acme", version, {"acme.py": FRAMEWORK})
    source = ADAPTER.format(more=more, used_through=used_through)
    entry_points = f"[replay_engine.adapters]\nacme = acme_replay:{entry}\n"
    fake_distribution("acme-replay", "1", {"acme_replay.py": source}, entry_points)
    Path("app.py").write_text(APP)
    return subprocess.run([sys.executable, "app.py"], capture_output=True, text=True, check=True)


def replayed():
    _, events, printed = replay_by_cli("--agent", "app:main", PYTHONPATH=".")
    assert "looking up" not in printed
    return verdicts_in(events)


def test_within_its_range_it_captures():
    done = recorded_with("2.1")

    assert (done.stdout, done.stderr) == ("looking up\nFalse shipped True\n", "")
    assert replayed() == [("identical", None)] * 2


@pytest.mark.parametrize(
    ("version", "more", "why"),
    [
        ("1.9", "", "acme 1.9 is not captured: its adapter needs acme>=2,<3"),
        ("2.1", "module.Renamed", "acme 2.1 is not captured: its adapter failed to patch acme"),
    ],
    ids=["out of range", "failing"],
)
def test_it_stands_aside_with_one_line_and_costs_only_the_runs_that_use_it(version, more, why):
    done = recorded_with(version, more)

    assert done.stdout == "looking up\nFalse shipped False\n"
    [line] = done.stderr.splitlines()
    assert line.startswith(why)
    unused, (verdict, reason) = replayed()
    assert (unused, verdict, why in reason) == (("identical", None), "unjudged", True)


@pytest.mark.parametrize("used_through", [(), ("acme:Renamed.ask",)])
def test_if_its_use_cannot_be_seen_no_run_is_replayed(used_through):
    recorded_with("3.0", used_through=used_through)
    assert [verdict for verdict, _ in replayed()] == ["unjudged"] * 2


def test_an_entry_point_that_does_not_load_spares_the_agent():
    done = recorded_with("2.1", entry="MISSING")

    assert done.stdout == "looking up\nFalse shipped False\n"
    assert done.stderr.startswith("The adapter 'acme' cannot be loaded")


def test_the_programs_own_package_is_not_taken_for_a_library_of_that_name():
    Path("agents").mkdir()
    Path("agents/__init__.py").write_text("GREETING = 'Hello'")
    Path("app.py").write_text(
        "import agents\nfrom replay_engine import agent, now\n"
        "main = agent(lambda: now() and agents.GREETING)"
    )
    recording = [sys.executable, "-c", "import app; app.main()"]

    assert subprocess.run(recording, capture_output=True, check=True).stderr == b""
    assert replayed() == [("identical", None)]
