"""An async tool loop on OpenAI Responses. Needs `openai` and OPENAI_API_KEY."""

import asyncio
import json

from openai import AsyncOpenAI

from replay_engine import agent, tool

SYSTEM = "You answer questions about orders."
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "name": "get_order", "parameters": SCHEMA, "strict": False}]

client = AsyncOpenAI()


@tool(effect="read")
async def get_order(order_id: str) -> dict:
    return {"id": order_id, "status": "shipped"}


@agent
async def support(question: str) -> str:
    turn = {"input": question}
    while True:
        response = await client.responses.create(
            model="gpt-4.1-mini", instructions=SYSTEM, tools=TOOLS, **turn
        )
        results = []
        for call in (item for item in response.output if item.type == "function_call"):
            order = await get_order(json.loads(call.arguments)["order_id"])
            results.append(
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": json.dumps(order),
                }
            )
        if not results:
            return response.output_text
        turn = {"input": results, "previous_response_id": response.id}


async def main() -> None:
    async with client:
        print(await support("Where is order A7?"))


if __name__ == "__main__":
    asyncio.run(main())
