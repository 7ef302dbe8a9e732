"""`ToolInvocation.function` is the user's own code behind a tool."""

import asyncio

import pytest
from langchain_core.tools import BaseTool, StructuredTool

from replay_engine import agent, call_tool, tool
from replay_engine.recording.recorder import Recorder
from tests.support.recording import record


@pytest.fixture
def functions(monkeypatch):
    seen = []
    begin = Recorder.begin

    def noting(self, call, scope):
        seen.append(call.function)
        return begin(self, call, scope)

    monkeypatch.setattr(Recorder, "begin", noting)
    return seen


def look(order: str) -> str:
    """Looks an order up."""
    return order


async def alook(order: str) -> str:
    return order


class Look(BaseTool):
    name: str = "look"
    description: str = "Looks an order up."

    def _run(self, order: str) -> str:
        return order


def test_each_way_to_call_a_tool_gives_its_body(functions):
    both = StructuredTool.from_function(tool(look), alook)

    def execute():
        return "done"

    @agent
    def desk():
        tool(look)("A1")
        call_tool("look", {}, execute)
        both.invoke({"order": "A1"})
        asyncio.run(both.ainvoke({"order": "A1"}))
        Look().invoke({"order": "A1"})

    assert record(desk).status == "ok"
    assert functions == [look, execute, look, alook, Look._run.__wrapped__]
