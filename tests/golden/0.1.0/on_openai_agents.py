"""Two turns of one session on the OpenAI Agents SDK."""

import asyncio

from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled
from pydantic import BaseModel
from witness import ran

from replay_engine import agent

set_tracing_disabled(True)


class Order(BaseModel):
    id: str
    status: str


@function_tool
def get_order(order_id: str) -> Order:
    """Looks up an order."""
    ran("get_order")
    return Order(id=order_id, status="shipped")


orders = Agent(name="orders", instructions="Help.", model="stand-in-1", tools=[get_order])
session = SQLiteSession("zoe")


@agent(name="openai-agents")
async def support(question: str) -> str:
    return (await Runner.run(orders, question, session=session)).final_output


def record() -> None:
    async def turns() -> None:
        await support("Compare A1 and B2.")
        await support("Thank you.")

    asyncio.run(turns())
