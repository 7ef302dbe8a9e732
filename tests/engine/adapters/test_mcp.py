import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, ClientSession, MCPError, stdio_client
from mcp.client.sse import sse_client
from mcp.server import MCPServer

from replay_engine import RefusedError, agent, areplay_run
from replay_engine.options import ReplayOptions
from replay_engine.replaying.sandbox.process import replaying
from tests.support.frameworks import async_openai, calls, chat_openai, found, tool_steps
from tests.support.mcp_servers import old_server, serving
from tests.support.orders import stubbed
from tests.support.recording import record_all, stored_bytes

LOOK_UP = calls(("get_order", {"order_id": "A7"}))


@pytest.fixture
def shop(stage):
    server = MCPServer("shop", instructions="Ask by id.", log_level="CRITICAL")

    @server.tool()
    def get_order(order_id: str) -> dict[str, str]:
        stage.ran.append(order_id)
        if order_id == "bad":
            raise KeyError(order_id)
        return {"id": order_id, "status": "shipped"}

    @server.resource("shop://policy")
    def policy() -> str:
        stage.ran.append("policy")
        return "No refunds."

    return server


def browsing(connect, order_id="A7"):
    @agent
    async def support():
        async with connect() as client:
            listed = await client.list_tools()
            asked = (client.call_tool("get_order", {"order_id": i}) for i in (order_id, "bad"))
            good, bad = await asyncio.gather(*asked)
            policy = await client.read_resource("shop://policy")
            with pytest.raises(MCPError) as unknown:
                await client.read_resource("shop://nothing")
            seen = (good.structured_content, bad.is_error, policy.contents[0].text)
            return client.instructions, listed.tools[0].name, *seen, unknown.value.code

    return support


@pytest.mark.parametrize("way", ["http", "legacy http", "sse", "in process"])
def test_calls_and_reads_are_the_only_steps_and_need_no_server(stage, shop, way):
    def connect():
        if way == "in process":
            return Client(shop)
        server = sse_client(url + "/sse") if way == "sse" else url + "/mcp"
        return Client(server, mode="auto" if way == "http" else "legacy")

    with serving(shop.sse_app() if way == "sse" else shop.streamable_http_app()) as url:
        run = stage.record([], browsing(connect))

    assert [(step.name, step.effect, step.status) for step in run.steps] == [
        ("get_order", "write", "ok"),
        ("get_order", "write", "ok"),
        ("resources/read", "read", "ok"),
        ("resources/read", "read", "failed"),
    ]
    assert run.output[:3] == ["Ask by id.", "get_order", {"id": "A7", "status": "shipped"}]
    stage.assert_identical(run, browsing(connect))
    changed = stage.replay(run, browsing(connect, "B9"))
    assert found(changed) == [("arguments_changed", "get_order", "/order_id")]


def test_a_replay_starts_no_process_and_tells_two_servers_apart_on_another_machine(stage):
    def asking(python):
        @agent
        async def support():
            async with (
                Client(old_server("get_order", python)) as orders,
                stdio_client(old_server("get_stock", python)) as streams,
                ClientSession(*streams) as stock,
            ):
                await stock.initialize()
                await stock.send_ping()
                names = [(await one.list_tools()).tools[0].name for one in (stock, orders)]
                return names, (await orders.call_tool("get_order")).content[0].text

        return support

    run = stage.record([], asking(sys.executable))
    Path("started").unlink()

    assert run.output == [["get_stock", "get_order"], "shipped"]
    assert b"sk-31337" not in stored_bytes(run)
    stage.assert_identical(run, asking(sys.executable))
    stage.assert_identical(run, asking("/elsewhere/python"))
    assert not Path("started").exists()


def test_runs_that_share_a_session_and_its_cached_list_each_replay_alone(stage, shop):
    held = {}

    @asynccontextmanager
    async def lifespan():
        async with Client(shop) as held["client"]:
            yield
        held.clear()

    @agent
    async def support(order_id):
        if "tools" not in held:
            held["tools"] = [tool.name for tool in (await held["client"].list_tools()).tools]
        result = await held["client"].call_tool(held["tools"][0], {"order_id": order_id})
        return result.structured_content

    async def serve():
        async with lifespan():
            await support("A7")
            await support("B9")

    async def opening_its_own(order_id):
        async with lifespan():
            return await support(order_id)

    async def replay_on_an_open_session():
        async with lifespan():
            stage.ran.clear()
            return [(await areplay_run(run, support)).verdict for run in reversed(runs)]

    runs = record_all(lambda: asyncio.run(serve()))

    stage.assert_identical(runs[1], opening_its_own)
    assert asyncio.run(replay_on_an_open_session()) == ["identical", "identical"]
    assert stage.ran == []


def test_a_list_that_changes_during_a_run_changes_again(stage, shop):
    @shop.tool()
    def unlock() -> str:
        shop.add_tool(lambda: "", name="refund")
        return "unlocked"

    @agent
    async def support():
        async with Client(shop, cache=None, validate_tool_results=False) as client:
            before = await client.list_tools()
            await client.call_tool("unlock")
            return len(before.tools), len((await client.list_tools()).tools)

    run = stage.record([], support)

    assert run.output == [2, 3]
    stage.assert_identical(run, support)


def test_a_server_that_no_recording_knows_is_not_started(stage):
    async def connect():
        async with Client(old_server()):
            pass

    run = stage.record([], agent(name="support")(lambda: None))
    assert stage.replay(run, connect).verdict == "diverged"
    with replaying(ReplayOptions()), pytest.raises(ExceptionGroup) as refusal:
        asyncio.run(connect())

    assert refusal.group_contains(RefusedError, match="Connect in --setup or in the agent")
    assert not Path("started").exists()


def test_a_miss_that_may_go_live_fails_and_does_not_hang(stage, shop):
    def reading(uri):
        @agent
        async def support():
            async with Client(url + "/mcp") as client:
                await client.read_resource(uri)

        return support

    with serving(shop.streamable_http_app()) as url:
        run = stage.record([], reading("shop://policy"))

    result = stage.replay(run, reading("shop://other"), on_miss="live")

    assert "A replay reaches no MCP server" in str(result.candidate.steps[0].error)


async def through_langchain(server):
    from fastmcp.client.transports import StdioTransport
    from langchain.agents import create_agent
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(StdioTransport(server.command, server.args, keep_alive=False)) as adapter:
        graph = create_agent(chat_openai(), await adapter.list_tools())
        return (await graph.ainvoke({"messages": [("user", "Where?")]}))["messages"][-1].text


async def through_agents(server):
    from agents import Agent, OpenAIResponsesModel, Runner
    from agents.mcp import MCPServerStdio

    async with MCPServerStdio({"command": server.command, "args": server.args}) as connected:
        model = OpenAIResponsesModel("m", async_openai())
        start = Agent(name="support", model=model, mcp_servers=[connected])
        return (await Runner.run(start, "Where?")).final_output


async def through_pydantic_ai(server):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset

    tools = MCPToolset(StdioTransport(server.command, server.args, keep_alive=False))
    async with Agent("openai-chat:m", toolsets=[tools]) as assistant:
        return (await assistant.run("Where?")).output


@pytest.mark.filterwarnings("ignore:.*is in beta")
@pytest.mark.parametrize("framework", [through_langchain, through_agents, through_pydantic_ai])
def test_a_call_through_a_framework_is_one_step(stage, framework):
    @agent
    async def support():
        return await framework(old_server())

    run = stage.record([LOOK_UP, "Shipped."], support)
    Path("started").unlink()

    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert tool_steps(run)[0].arguments == {"order_id": "A7"}
    stage.assert_identical(run, support)
    assert not Path("started").exists()


def test_what_a_stub_returns_reaches_the_client_as_a_tools_result(stage, shop):
    def asking(order_id):
        async def support():
            async with Client(shop) as client:
                result = await client.call_tool("get_order", {"order_id": order_id})
                return result.structured_content, result.content[0].text

        return agent(support)

    run = stage.record([], asking("A7"))
    stubbed(get_order="echoes")

    output = stage.replay(run, asking("B9"), on_miss="stub").candidate.output

    assert output == [{"order_id": "B9"}, '{"order_id":"B9"}']
