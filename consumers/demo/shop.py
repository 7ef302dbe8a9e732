"""A made-up shop: its tools, which touch nothing, and what its customers ask."""

from collections.abc import Iterator
from itertools import count, cycle
from typing import Any

from replay_engine import tool

_GOODS = (
    ("desk lamp", 49),
    ("kettle", 35),
    ("rain jacket", 120),
    ("headphones", 89),
    ("notebook", 10),
    ("tent", 240),
    ("coffee grinder", 64),
)
_PLACES = ("at the sorting centre", "out for delivery", "waiting at the pick-up point")


@tool(effect="read")
def get_order(order_id: str) -> dict[str, Any]:
    # An order's details follow from its number.
    item, price = _GOODS[_number(order_id) % len(_GOODS)]
    days = 3 + _number(order_id) * 7 % 41
    return {"order_id": order_id, "item": item, "price": price, "days_since_purchase": days}


@tool(effect="read")
def track_parcel(order_id: str) -> dict[str, Any]:
    return {"status": _PLACES[_number(order_id) % len(_PLACES)]}


@tool(effect="write")
def refund(order_id: str, amount: int) -> dict[str, Any]:
    return {"refund_id": f"R-{_number(order_id)}", "amount": amount}


@tool(effect="write")
def change_address(order_id: str, street: str, postcode: str) -> dict[str, Any]:
    return {"ship_to": f"{street}, {postcode}"}


@tool(effect="write")
def notify_carrier(order_id: str, postcode: str) -> dict[str, Any]:
    return {"ticket": f"C-{_number(order_id)}", "postcode": postcode}


@tool(effect="write")
def send_return_label(order_id: str) -> dict[str, Any]:
    return {"label": f"L-{_number(order_id)}"}


def _number(order_id: str) -> int:
    return int(order_id.removeprefix("A-"))


_QUESTIONS = (
    "Where is my order {}?",
    "Order {} arrived broken. I would like my money back.",
    "Has {} been shipped yet?",
    "Please send {} to 12 Harbor Street, 02134.",
    "Any news of order {}?",
    "Can I return {}? It is not what I expected.",
    "I have moved. Could {} go to 80 Mill Road, 94110?",
    "When will {} get here?",
    "The box of {} was crushed and the contents are broken.",
    "Please deliver {} to 7 Orchard Lane, 60614.",
    "I am still waiting for {}.",
    "Is order {} on its way?",
)


def questions() -> Iterator[str]:
    """Yields questions without end, the same ones each time."""
    for number, question in zip(count(1001), cycle(_QUESTIONS)):
        yield question.format(f"A-{number}")
