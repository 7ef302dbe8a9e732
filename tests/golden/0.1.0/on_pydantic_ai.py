"""A Pydantic AI agent whose tool asks the model to try again."""

from pydantic_ai import Agent, ModelRetry
from witness import ran

from replay_engine import agent

assistant = Agent("openai-chat:stand-in-1", instructions="You look after orders.")


@assistant.tool_plain
def get_order(order_id: str) -> dict:
    """Looks up an order."""
    ran("get_order")
    if not order_id.isupper():
        raise ModelRetry("Order ids are in capitals.")
    return {"id": order_id, "status": "shipped"}


@agent(name="pydantic-ai")
def support(question: str) -> str:
    return assistant.run_sync(question).output


def record() -> None:
    support("Where is a1?")
