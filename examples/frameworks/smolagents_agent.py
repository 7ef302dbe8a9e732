"""A code agent on smolagents that remembers. Needs `smolagents[openai]` and OPENAI_API_KEY."""

from smolagents import CodeAgent, OpenAIServerModel, tool

from replay_engine import agent

SYSTEM = "You answer questions about orders."


@tool
def get_order(order_id: str) -> str:
    """Looks up an order.

    Args:
        order_id: The order's id.
    """
    print("looking up", order_id)
    return "shipped"


model = OpenAIServerModel("gpt-4.1-mini")
assistant = CodeAgent([get_order], model, instructions=SYSTEM, verbosity_level=0)


@agent
def support(question: str) -> str:
    return assistant.run(question, reset=False)


if __name__ == "__main__":
    for question in ("Where is order A7?", "Thanks. When will it arrive?"):
        print(support(question))
