"""An MCP client whose session is opened before any run. As a script, this file is its server."""

import asyncio
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

from mcp import Client, StdioServerParameters
from witness import ran

from replay_engine import agent

app = SimpleNamespace()


@asynccontextmanager
async def lifespan():
    server = StdioServerParameters(command=sys.executable, args=["-B", "on_mcp.py"])
    async with Client(server) as app.shop:
        app.tools = [tool.name for tool in (await app.shop.list_tools()).tools]
        yield


@agent(name="mcp")
async def support(order_id: str) -> list:
    result = await app.shop.call_tool(app.tools[0], {"order_id": order_id})
    return [app.tools, result.content[0].text]


def record() -> None:
    async def session() -> None:
        async with lifespan():
            await support("A1")

    asyncio.run(session())


if __name__ == "__main__":
    from mcp.server import MCPServer

    ran("the MCP server")
    server = MCPServer("shop")

    @server.tool()
    def get_order(order_id: str) -> dict[str, str]:
        """Looks up an order."""
        return {"id": order_id, "status": "shipped"}

    server.run()
