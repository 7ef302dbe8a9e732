"""A support agent with a bug, the agent after a refactoring that went wrong, and after a fix."""

import json
from collections.abc import Callable
from typing import Any

from replay_engine import agent
from replay_engine.consumers.demo import shop
from replay_engine.consumers.demo.stand_in import Message, chat

PROMPT = "You answer customers of a small online shop.\nLook an order up before you act on it."
RETURNS = "\nAccept a return within 30 days of purchase.\nSend a label for each accepted return."


@agent(name="support")
def support(question: str) -> str:
    # Bug: when an address changes, nobody tells the carrier.
    return _converse(question, RETURNS, _use_tool)


@agent(name="support")
def fixed(question: str) -> str:
    return _converse(question, RETURNS, _use_tool_and_notify)


@agent(name="support")
def faulty(question: str) -> str:
    # Fault: an old draft of the returns policy came back.
    return _converse(question, RETURNS.replace("30 days", "14 days"), _use_tool_carelessly)


def _use_tool(name: str, arguments: dict[str, Any]) -> object:
    return getattr(shop, name)(**arguments)


def _use_tool_and_notify(name: str, arguments: dict[str, Any]) -> object:
    result = _use_tool(name, arguments)
    if name == "change_address":
        shop.notify_carrier(arguments["order_id"], arguments["postcode"])
    return result


def _use_tool_carelessly(name: str, arguments: dict[str, Any]) -> object:
    if "amount" in arguments:
        # Fault: the refund is sent in cents to a tool that takes dollars.
        arguments["amount"] *= 100
    if "postcode" in arguments:
        # Fault: checking that a postcode is a number costs it a leading zero.
        arguments["postcode"] = str(int(arguments["postcode"]))
    return _use_tool(name, arguments)


def _converse(
    question: str, returns: str, use_tool: Callable[[str, dict[str, Any]], object]
) -> str:
    messages: list[Message] = [
        {"role": "system", "content": PROMPT + (returns if "return" in question else "")},
        {"role": "user", "content": question},
    ]
    while (reply := chat(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = use_tool(call["function"]["name"], json.loads(call["function"]["arguments"]))
            content = json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return str(reply["content"])
