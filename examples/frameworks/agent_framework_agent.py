"""A chat on Microsoft Agent Framework. Needs `agent-framework-openai` and OPENAI_API_KEY."""

import asyncio

from agent_framework import Agent, AgentResponse, FunctionInvocationContext
from agent_framework.openai import OpenAIChatCompletionClient

from replay_engine import agent

SYSTEM = "You answer questions about orders."


def get_order(order_id: str, context: FunctionInvocationContext) -> str:
    """Looks up an order."""
    print("looking up", order_id)
    context.session.state["order_id"] = order_id
    return "shipped"


assistant = Agent(OpenAIChatCompletionClient("gpt-4.1-mini"), SYSTEM, tools=[get_order])
session = assistant.create_session()


@agent
async def support(question: str) -> tuple[AgentResponse, str | None]:
    return await assistant.run(question, session=session), session.state.get("order_id")


async def main() -> None:
    for question in ("Where is order A7?", "Thanks. When will it arrive?"):
        print(*await support(question))


if __name__ == "__main__":
    asyncio.run(main())
