"""A chat on Google's ADK, whose tool sets session state. Needs `google-adk` and GEMINI_API_KEY."""

import asyncio

from google.adk.agents import Agent
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.adk.tools import ToolContext
from google.genai import types

from replay_engine import agent

SYSTEM = "You answer questions about orders. The latest order was {order_id?}."


def get_order(order_id: str, tool_context: ToolContext) -> dict:
    """Looks up an order."""
    print("looking up", order_id)
    tool_context.state["order_id"] = order_id
    return {"status": "shipped"}


assistant = Agent(name="support", model="gemini-2.5-flash", instruction=SYSTEM, tools=[get_order])
runner = InMemoryRunner(assistant, app_name="shop")


@agent
async def support(question: str, customer: str = "c1") -> list[Event]:
    sessions, ids = runner.session_service, {"user_id": customer, "session_id": customer}
    if await sessions.get_session(app_name="shop", **ids) is None:
        await sessions.create_session(app_name="shop", **ids)
    message = types.Content(role="user", parts=[types.Part(text=question)])
    return [event async for event in runner.run_async(new_message=message, **ids)]


async def main() -> None:
    for question in ("Where is order A7?", "Thanks. When will it arrive?"):
        print((await support(question))[-1].content.parts[0].text)


if __name__ == "__main__":
    asyncio.run(main())
