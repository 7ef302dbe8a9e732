"""`ClientSession`, which both major versions of the SDK have, over each transport."""

from pathlib import Path

import pytest
from mcp import ClientSession, stdio_client
from mcp.client import streamable_http
from mcp.client.sse import sse_client

from replay_engine import agent, now
from tests.support.frameworks import found
from tests.support.mcp_servers import old_server, serving
from tests.support.versions import has

if has("mcp>=2"):
    from mcp.server import MCPServer
else:
    from mcp.server import FastMCP as MCPServer


def browsing(transport, order_id="A7"):
    @agent
    async def support():
        async with transport() as streams, ClientSession(*streams[:2]) as session:
            await session.initialize()
            await session.send_ping()
            [listed] = (await session.list_tools()).tools
            return (await session.call_tool(listed.name, {"order_id": order_id})).content[0].text

    return support


def check(stage, run, transport):
    assert (run.output, [step.name for step in run.steps]) == ("shipped", ["get_order"])
    stage.assert_identical(run, browsing(transport))
    changed = stage.replay(run, browsing(transport, "B9"))
    assert found(changed) == [("arguments_changed", "get_order", "/order_id")]


def test_a_replay_starts_no_server(stage):
    server = old_server()
    run = stage.record([], browsing(lambda: stdio_client(server)))
    Path("started").unlink()

    check(stage, run, lambda: stdio_client(server))
    assert not Path("started").exists()


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_a_replay_reaches_no_server(stage, path):
    def transport():
        over_http = getattr(streamable_http, "streamable_http_client", None)
        return (
            sse_client if path == "/sse" else over_http or streamable_http.streamablehttp_client
        )(url + path)

    shop = MCPServer("shop", log_level="CRITICAL")
    shop.add_tool(lambda order_id: "shipped", name="get_order")
    with serving(shop.sse_app() if path == "/sse" else shop.streamable_http_app()) as url:
        run = stage.record([], browsing(transport))

    check(stage, run, transport)


def test_merely_importing_it_costs_no_run(stage):
    clock = agent(now)
    stage.assert_identical(stage.record([], clock), clock)
