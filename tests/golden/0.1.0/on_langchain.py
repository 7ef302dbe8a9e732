"""A LangChain agent."""

from langchain.agents import create_agent
from langchain.tools import tool
from witness import ran

from replay_engine import agent


@tool
def get_order(order_id: str) -> dict:
    """Looks up an order."""
    ran("get_order")
    return {"id": order_id, "status": "shipped"}


assistant = create_agent("openai:stand-in-1", [get_order], system_prompt="You look after orders.")


@agent(name="langchain")
def support(question: str) -> str:
    return assistant.invoke({"messages": [("user", question)]})["messages"][-1].text


def record() -> None:
    support("Compare A1 and B2.")
