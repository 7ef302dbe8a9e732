"""What the demo's fix is tested with: a stub for the call that no recording has, and two checks."""

from typing import Any

from replay_engine import Run, ToolStep


def notify_carrier(order_id: str, postcode: str) -> dict[str, Any]:
    return {"ticket": "C-0", "postcode": postcode}


def carrier_is_told(run: Run) -> bool:
    """The carrier hears of every new postcode."""
    told = [call.arguments["postcode"] for call in _calls(run, "notify_carrier")]
    return all(call.arguments["postcode"] in told for call in _calls(run, "change_address"))


def refund_fits_the_price(run: Run) -> bool:
    paid = sum(call.result["price"] for call in _calls(run, "get_order"))
    return bool(sum(call.arguments["amount"] for call in _calls(run, "refund")) <= paid)


def _calls(run: Run, tool: str) -> list[ToolStep]:
    return [step for step in run.steps if isinstance(step, ToolStep) and step.name == tool]
