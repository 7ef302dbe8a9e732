import subprocess
import sys
from pathlib import Path

import pytest

from replay_engine.suites.writer import write_suite
from tests.support.scripted_runs import Script

AGENTS = """
import os
from replay_engine import agent, is_replaying, tool

IMPORTED_WITH = is_replaying(), "OPENAI_API_KEY" in os.environ

@tool(effect="write")
def refund(amount):
    raise AssertionError("a replay really ran the tool")

@agent(name="support")
def support(question):
    return refund(int(question))

@agent(name="support")
async def asupport(question):
    return refund(int(question))

@agent(name="support")
def generous(question):
    return refund(9999 if question == "10" else int(question))
"""

TESTS = """
import pytest

suite = pytest.mark.replay_suite("suite.avro")
gold = pytest.mark.replay_suite("suite.avro", tags={"tier": "gold"})

@pytest.fixture
def agents(tmp_path, monkeypatch):
    import plugin_agents
    monkeypatch.chdir(tmp_path)
    return plugin_agents

@gold
def test_by_name(replay):
    replay("plugin_agents:support")
    import plugin_agents
    assert plugin_agents.IMPORTED_WITH == (True, True)

@suite
def test_sync(replay, agents):
    assert replay(agents.support).verdict == "identical"

@suite
def test_async_agent(replay, agents):
    replay(agents.asupport)

@suite
class TestClass:
    async def test_async(self, replay, agents):
        assert (await replay(agents.asupport)).candidate.input == replay.run.input

    def test_unrelated(self):
        pass

@gold
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_anyio(replay, agents):
    await replay(agents.asupport)

@suite
def test_generous(replay, agents):
    replay(agents.generous)

@gold
def test_idle(replay):
    pass

@gold
async def test_not_awaited(replay, agents):
    replay(agents.asupport).close()

@pytest.mark.replay_suite("dead.avro")
def test_unjudged(replay, agents):
    replay(agents.support)

@pytest.mark.replay_suite("absent.avro")
def test_absent(replay):
    pass

@pytest.mark.replay_suite("suite.avro", name="nobody")
def test_empty(replay):
    pass
"""


def refund(amount, **start):
    script = Script(question=str(amount), id=f"run-{amount}", **start)
    return script.tool("refund", {"amount": amount}, effect="write")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "plugin_agents.py").write_text(AGENTS)
    (folder / "test_agent.py").write_text(TESTS)
    runs = [refund(10).end("done").run, refund(20, tags={"tier": "gold"}).end("done").run]
    write_suite(folder / "suite.avro", runs)
    write_suite(folder / "dead.avro", [refund(30).run])
    return folder


def run_pytest(*arguments):
    """Plugins are loaded by their entry points' names, since loading all of them takes seconds."""
    plugins = ["--disable-plugin-autoload", "-preplay_engine", "-panyio", "-pxdist"]
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rA", *plugins]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True).stdout


def named(output, outcome):
    lines = (line.split() for line in output.splitlines() if line.startswith(outcome))
    return sorted(words[1].rpartition("::")[2] for words in lines)


@pytest.fixture(scope="module")
def output(project):
    return run_pytest(project)


def test_each_run_is_a_case_sync_or_async(output):
    assert named(output, "PASSED") == [
        "test_anyio[support-run-20-asyncio]",
        "test_async[support-run-10]",
        "test_async[support-run-20]",
        "test_async_agent[support-run-10]",
        "test_async_agent[support-run-20]",
        "test_by_name[support-run-20]",
        "test_generous[support-run-20]",
        "test_sync[support-run-10]",
        "test_sync[support-run-20]",
        "test_unrelated",
    ]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("test_generous[support-run-10]", "diverged: refund.amount 10 → 9999 at step 1"),
        ("test_unjudged[support-run-30]", "unjudged: "),
        ("test_idle[support-run-20]", "The test never replayed its run. Add `replay(agent)`."),
        ("test_not_awaited[support-run-20]", "The test never replayed its run. Add `await replay"),
        ("test_absent[unusable]", "There is no suite"),
        ("test_empty[unusable]", "The marker selects no run"),
    ],
)
def test_a_failure_opens_with_its_cause(output, case, message):
    assert case in named(output, "FAILED")
    assert output.partition(f"_ {case} _")[2].splitlines()[1].startswith(message)


def test_keywords_and_xdist(project):
    output = run_pytest(
        project, "-n", 2, "-k", "(test_sync and tier:gold) or (generous and run-10)"
    )
    assert named(output, "PASSED") == ["test_sync[support-run-20]"]
    assert named(output, "FAILED") == ["test_generous[support-run-10]"]
    assert "refund.amount 10 → 9999" in output


def test_a_project_without_the_marker_is_left_alone():
    Path("pyproject.toml").write_text("[tool.replay-engine]\nmisspelt = 1")
    Path("test_plain.py").write_text("""
import sys
import pytest

@pytest.fixture
def replay():
    return "mine"

def test_plain(replay):
    assert replay == "mine"
    assert {name for name in sys.modules if name.startswith("replay_engine")} == {
        "replay_engine", "replay_engine.exports",
        "replay_engine.consumers", "replay_engine.consumers.pytest_plugin",
    }
""")
    assert named(run_pytest(), "PASSED") == ["test_plain"]
    assert not Path(".replay-engine").exists()
