"""Records an agent that is built on a framework, and replays it with nothing to reach."""

import asyncio
import inspect

import pytest

from replay_engine import load_run, replay_run, tag_run
from replay_engine.adapters import builtin
from replay_engine.capture import ambient
from tests.support.model_server import ModelServer, Say
from tests.support.recording import finish, record, record_all

_clients = []


class Stage:
    """A scripted model, and the list of tools that really ran."""

    def __init__(self, server, monkeypatch):
        self.server = server
        self.ran = []
        self._monkeypatch = monkeypatch
        self._stopped = False

    def record(self, script, agent, *args):
        self.server.script = script if callable(script) else list(script)
        run = record(agent, *args)
        assert callable(script) or not self.server.script, (run.error, run.steps)
        return run

    def record_turns(self, script, agent, *turns):
        self.server.script = list(script)

        async def on_one_loop():
            for turn in turns:
                await agent(turn)

        if inspect.iscoroutinefunction(agent):
            runs = record_all(lambda: finish(on_one_loop()))
        else:
            runs = record_all(lambda: [finish(agent(turn)) for turn in turns])
        assert [run.status for run in runs] == ["ok"] * len(turns), [run.error for run in runs]
        assert not self.server.script
        return runs

    def stop(self):
        if not self._stopped:
            self._stopped = True
            self.server.stop()
            # A candidate that is built before `replay_run` needs some key to start with.
            for name in self.server.environment:
                if "KEY" in name:
                    self._monkeypatch.setenv(name, "none")

    def replay(self, run, agent, **options):
        self.stop()
        self.ran.clear()
        result = replay_run(run, agent, **options)
        assert self.ran == []
        return result

    def ask_live(self, run, agent, **options):
        """Replays the run with every model call put to the server, which must still be running."""
        return replay_run(run, agent, "live", fork_at=1, **options)

    def assert_state_is_carried(self, runs, agent, reply=str, times=1):
        """As one conversation, the turns replay as recorded, and go on from a new first reply."""
        for run in runs:
            tag_run(run.id, conversation="c")
        last = load_run(runs[-1].id)
        unchanged = replay_run(last, agent, conversations=True)
        shown = [(d.type, d.tool, d.path, d.recorded, d.candidate) for d in unchanged.divergences]
        assert unchanged.verdict == "identical", f"{unchanged.reason}: {shown}"

        self.server.script = [reply(f"New reply {turn}.") for turn in range(len(runs))]
        changed = self.ask_live(last, agent, conversations=True)
        asked = self.server.requests[-1].body.decode()
        assert changed.candidate.status == "ok", (changed.reason, changed.candidate.error)
        counts = {asked.count(f"New reply {turn}.") for turn in range(len(runs) - 1)}
        assert counts == {times}, asked
        assert "may no longer fit from turn 2 on" in " ".join(changed.untested)

    def assert_identical(self, run, agent):
        result = self.replay(run, agent)
        shown = [(d.type, d.tool, d.path, d.recorded, d.candidate) for d in result.divergences]
        assert result.verdict == "identical", f"{result.reason}: {shown}"
        return result


def adapter_of(distribution):
    adapters = (*builtin.FIRST, *builtin.SECOND)
    return next(one for one in adapters if one.distribution == distribution)


def async_http():
    """An HTTP client for an async SDK, which `stage` closes when the test ends.

    It keeps no idle connection, since a recording and each replay have an event loop of their own,
    and a connection can only be closed on the loop that opened it.
    """
    import openai

    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=0)
    _clients.append(openai.DefaultAsyncHttpxClient(limits=limits, verify=False))
    return _clients[-1]


def async_openai():
    from openai import AsyncOpenAI

    return AsyncOpenAI(max_retries=0, http_client=async_http())


def chat_openai():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="m", max_retries=0, http_async_client=async_http())


def calls(*made):
    """A model's answer that calls these tools, each given as (name, arguments)."""
    return Say(calls=list(made))


def tool_steps(run):
    return [step for step in run.steps if step.kind == "tool"]


def found(result):
    """The divergences that count, as (type, tool, path)."""
    return [(one.type, one.tool, one.path) for one in result.divergences if one.counts]


@pytest.fixture
def stage(monkeypatch):
    server = ModelServer()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setattr(ambient, "_latest", {})
    stage = Stage(server, monkeypatch)
    with asyncio.Runner() as runner:
        # A framework's `run_sync` takes the thread's loop, and would otherwise make and leak one.
        stage.loop = runner.get_loop()
        yield stage
        stage.stop()
        while _clients:
            runner.run(_clients.pop().aclose())
