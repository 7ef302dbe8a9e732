"""A chat on Strands Agents, kept in files. Needs `strands-agents[openai]` and OPENAI_API_KEY."""

from strands import Agent, ToolContext, tool
from strands.agent import AgentResult
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager

from replay_engine import agent

SYSTEM = "You answer questions about orders."


@tool(context=True)
def get_order(order_id: str, tool_context: ToolContext) -> str:
    """Looks up an order."""
    print("looking up", order_id)
    tool_context.agent.state.set("order_id", order_id)
    return "shipped"


@agent
def support(question: str, customer: str = "c1") -> tuple[AgentResult, str | None]:
    assistant = Agent(
        OpenAIModel(model_id="gpt-4.1-mini"),
        system_prompt=SYSTEM,
        tools=[get_order],
        session_manager=FileSessionManager(customer, storage_dir="sessions"),
        callback_handler=None,
    )
    return assistant(question), assistant.state.get("order_id")


if __name__ == "__main__":
    for question in ("Where is order A7?", "Thanks. When will it arrive?"):
        print(*support(question))
