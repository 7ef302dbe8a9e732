"""Agents with no framework and no SDK, so that no upgrade can change their requests."""

import asyncio
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import httpx
from witness import ran

from replay_engine import (
    agent,
    current_run,
    flush,
    is_replaying,
    model,
    now,
    random,
    recorded,
    tag_run,
    tool,
    track_state,
    uuid4,
)

SERVER = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
run_ids = []


@dataclass
class Order:
    id: str
    total: Decimal
    due: date
    sizes: tuple
    label: bytes


class NoSuchOrder(LookupError):
    pass


def chat(messages: list) -> dict:
    body = {"model": "stand-in-1", "temperature": 0, "messages": messages}
    response = httpx.post(f"{SERVER}/v1/chat/completions", json=body, verify=False, timeout=None)
    return response.json()["choices"][0]["message"]


@model
def summarise(messages: list) -> str:
    ran("summarise")
    return "A short summary."


@recorded
def customer() -> dict:
    ran("customer")
    return {"name": "Zoë", "visits": {1: "first"}}


@tool
def get_order(order_id: str, trace: str = "") -> Order:
    ran("get_order")
    if order_id == "Z9":
        raise NoSuchOrder(order_id)
    return Order(order_id, Decimal("10.50"), date(2026, 3, 1), (38, 39), b"\x00\xff")


@tool(effect="write", omit="refunds")
def refund(refunds: list, order_id: str, amount: int) -> str:
    ran("refund")
    if order_id == "K4":
        flush()
        os._exit(0)
    refunds.append(amount)
    return summarise([{"role": "user", "content": f"Refunded {amount}."}])


@agent
def translator(text: str) -> str:
    return chat([{"role": "user", "content": text}])["content"]


@tool(effect="none", live=True)
def translate(text: str) -> str:
    return translator(text)


@agent(tags={"tier": "gold"})
def support(question: str, factor: int = 1, system: str = "You look after orders.") -> dict:
    run_ids.append(current_run().id)
    current_run().tag(channel="chat")
    refunds: list = []
    track_state("refunds", lambda: refunds, lambda items: refunds.__setitem__(slice(None), items))
    outside = [now(), uuid4(), random(), customer()]

    def use(call: dict) -> dict:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        if name == "refund":
            result = refund(refunds, arguments["order_id"], arguments["amount"] * factor)
        elif name == "translate":
            result = translate(**arguments)
        else:
            result = repr(get_order(**arguments, trace=os.urandom(4).hex()))
        return {"role": "tool", "tool_call_id": call["id"], "content": result}

    # The date tests the pinned clock, and the ticket tests `mask`.
    context = f" Today is {datetime.now(UTC).date()}. This is ticket-{1 + is_replaying()}."
    messages = [
        {"role": "system", "content": system + context},
        {"role": "user", "content": question},
    ]
    while calls := (reply := chat(messages)).get("tool_calls"):
        with ThreadPoolExecutor() as pool:
            messages += [reply, *pool.map(use, calls)]
    output = {"answer": reply["content"], "refunds": refunds, "outside": outside}
    if "lock" in question:
        output["lock"] = threading.Lock()
    return output | {"reasoning": os.urandom(4).hex()}


def overpaying(question: str) -> dict:
    return support(question, factor=100)


def reworded(question: str) -> dict:
    return support(question, system="You take care of orders.")


@tool(effect="read")
async def stock(item: str) -> int:
    ran("stock")
    await asyncio.sleep(0.01 * len(item))
    return len(item)


@agent
async def survey(question: str, stream: bool) -> list:
    """Asks in every wire format at once, beside two tools."""
    said = [{"role": "user", "content": question}]
    gemini = "streamGenerateContent?alt=sse" if stream else "generateContent"
    bedrock = "converse-stream" if stream else "converse"
    common = {"model": "stand-in-1", "stream": stream}
    requests = {
        "/v1/chat/completions": {**common, "messages": said},
        "/v1/responses": {**common, "input": said},
        "/v1/messages": {**common, "max_tokens": 64, "messages": said},
        f"/v1beta/models/stand-in-1:{gemini}": {
            "contents": [{"role": "user", "parts": [{"text": question}]}]
        },
        f"/model/stand-in-1/{bedrock}": {
            "messages": [{"role": "user", "content": [{"text": question}]}]
        },
    }
    async with httpx.AsyncClient(base_url=SERVER, verify=False, timeout=None) as client:

        async def ask(path: str) -> int:
            return len((await client.post(path, json=requests[path])).content)

        return await asyncio.gather(stock("kettle"), stock("cup"), *map(ask, requests))


@agent
async def narrate(question: str):
    """Reports parallel tools in another order at replay, which must not count."""
    yield "Looking."
    counts = await asyncio.gather(stock("kettle"), stock("cup"))
    for count in reversed(counts) if is_replaying() and "all" in question else counts:
        yield f"Found {count}."
    for word in chat([{"role": "user", "content": question}])["content"].split():
        yield word


@tool(effect="write")
def charge(card: str) -> dict:
    ran("charge")
    return {"receipt": f"Charged {card} under secret-receipt.", "pin": "774411"}


@agent
def pay(card: str, note: str) -> list:
    """The PIN is stored in the note before any path names it, so it is redacted late.

    A replay gets only its placeholder from the tool, yet must hide it in the returned note too.
    """
    chat([{"role": "user", "content": note}])
    return [charge(card)["receipt"], note]


def record() -> None:
    for question in ("Refund A1.", "Compare A1 and B2.", "Say it in French.", "Where is Z9?"):
        with suppress(NoSuchOrder):
            support(question)
    support("Give me a lock.")
    tag_run(run_ids[0], feedback="good")
    tag_run(run_ids[0], feedback="bad", reviewed=True)

    async def others() -> None:
        await survey("What is in stock?", stream=False)
        await survey("What is in stock?", stream=True)
        async for _ in narrate("Tell me all."):
            pass
        story = narrate("Tell me a little.")
        await anext(story)
        await anext(story)
        await story.aclose()

    asyncio.run(others())
    support("Refund K4.")  # The process dies inside the tool.


def record_payment() -> None:
    pay("4111111111111111", "My PIN is 774411, and my word is secret-plum.")


def record_to_spool() -> None:
    support("Refund A1.")
    tag_run(run_ids[0], feedback="bad")
    with suppress(NoSuchOrder):
        support("Where is Z9?")
    os._exit(0)  # A normal exit would wait for the broker.
