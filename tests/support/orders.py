"""An agent without a model, whose calls a test dictates, and stubs and checks for it.

It can be imported by name, as stubs and checks must be.
"""

import asyncio
import json
import socket
from dataclasses import dataclass
from pathlib import Path

from replay_engine import MissError, agent, current_run, now, recorded, tool
from tests.support.recording import record_all

STUBS = __name__
world = {}
executed = []


class SoldOutError(Exception):
    pass


@dataclass
class Parcel:
    order_id: str
    weight: float


@tool(effect="read")
def get_order(order_id):
    """Looks an order up."""
    executed.append("get_order")
    return world[order_id]


@tool(effect="read")
def get_cart():
    return ["tea"]


@tool(effect="none")
def think(thought):
    return "ok"


@tool(effect="write")
def refund(order_id, amount):
    executed.append("refund")
    if amount > 100:
        raise ValueError("too much")
    return {"refunded": amount}


@tool(effect="write")
def ship(parcel: Parcel) -> Parcel:
    return parcel


@recorded
def next_message():
    executed.append("next_message")
    return "Thanks."


def doing(*calls, **tags):
    """An agent that makes these calls, each a function and its arguments, and lists the answers."""

    @agent(name="orders")
    def act():
        if tags:
            current_run().tag(**tags)
        answers = []
        for function, *arguments in calls:
            try:
                answers.append(function(*arguments))
            except Exception as error:
                answers.append(f"{type(error).__name__}: {error}")
        return answers

    return act


def recorded_runs(*agents):
    """Records each agent once, to one topic."""
    runs = record_all(lambda: [one() for one in agents])
    executed.clear()
    return runs


def declare(tools):
    """Writes the `tools` setting into this test's folder."""
    lines = ["[tool.replay-engine.tools]"]
    for name, rule in tools.items():
        members = ", ".join(f"{key} = {json.dumps(value)}" for key, value in rule.items())
        lines.append(f'"{name}" = {{ {members} }}')
    Path("pyproject.toml").write_text("\n".join(lines))


def stubbed(**stubs):
    declare({name: {"stub": f"{STUBS}:{stub}"} for name, stub in stubs.items()})


def accepts(order_id, amount):
    return {"refunded": amount, "by": "stub"}


async def accepts_later(order_id, amount):
    await asyncio.sleep(0)
    return {"refunded": amount, "at": now().year}


def passes(**arguments):
    raise MissError


def sold_out(**arguments):
    raise SoldOutError("none left")


def looks_up(order_id):
    return {}[order_id]


def unfinished(**arguments):
    raise RuntimeError("boom")


def misspelt(order, amount):
    return "never"


def calls_the_tool(order_id, amount):
    return refund(order_id, amount)


def connects(**arguments):
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", world["port"]))


def writes(**arguments):
    Path("refunds.txt").write_text("money moved")


def returns_a_function(**arguments):
    return print


def weighs(parcel: Parcel):
    return Parcel(parcel.order_id, parcel.weight * 2)


def keeps_a_world(order_id):
    run = current_run()
    first = next(step.result for step in run.recording.steps if step.name == "get_order")
    refunded = sum(step.arguments["amount"] for step in run.steps if step.name == "refund")
    return first | {"total": first["total"] - refunded}


def names_its_call(**arguments):
    return f"{current_run().step.name} {json.dumps(arguments)}"


def echoes(**arguments):
    return arguments


def is_not_found(**arguments):
    return {"status": 404, "body": "no such order"}


def accepts_by_id(id, amount):
    return "refunded"
