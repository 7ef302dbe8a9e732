"""A chat on LlamaIndex. Needs `llama-index-core`, `llama-index-llms-openai` and OPENAI_API_KEY."""

import asyncio

from llama_index.core.agent.workflow import AgentOutput, FunctionAgent
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

from replay_engine import agent

SYSTEM = "You answer questions about orders."


async def get_order(ctx: Context, order_id: str) -> str:
    """Looks up an order."""
    print("looking up", order_id)
    await ctx.store.set("state", {"order_id": order_id})
    return "shipped"


assistant = FunctionAgent(llm=OpenAI("gpt-4.1-mini"), system_prompt=SYSTEM, tools=[get_order])
conversation = Context(assistant)


@agent
async def support(question: str) -> tuple[AgentOutput, dict]:
    answer = await assistant.run(question, ctx=conversation)
    return answer, await conversation.store.get("state")


async def main() -> None:
    for question in ("Where is order A7?", "Thanks. When will it arrive?"):
        print(*await support(question))


if __name__ == "__main__":
    asyncio.run(main())
