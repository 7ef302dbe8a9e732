"""The world around the agent: its orders, and a scripted model that needs no key."""

import json
import re

ORDERS = {
    "A1": {"item": "kettle", "state": "shipped", "due": "2026-03-02"},
    "B2": {"item": "lamp", "state": "packed", "due": "2026-03-05"},
    "C3": {"item": "desk", "state": "on back order", "due": None},
}


def email_when_due(order_id):
    print(f"The owner of {order_id} will get an e-mail.")
    return f"Watching {order_id}."


def stand_in_model(messages):
    last = messages[-1]
    if last["role"] == "tool":
        return {"role": "assistant", "content": f"Your order: {last['content']}."}
    if not (order := re.search(r"\b[A-Z]\d\b", last["content"])):
        return {"role": "assistant", "content": "Which order do you mean?"}
    function = {"name": "get_order", "arguments": json.dumps({"order_id": order[0]})}
    call = {"id": "call_1", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
