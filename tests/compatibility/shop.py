"""A small agent with every kind of step. Tests copy it into a project folder as `shop.py`."""

import json
import os
import sys

import httpx

from replay_engine import agent, flush, now, tool, track_state


@tool(effect="write")
def refund(amount: int) -> str:
    if amount < 0:
        raise ValueError("no such amount")
    return "refunded"


def ask(messages: list) -> dict:
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    body = {"model": "stand-in", "messages": messages}
    # The server speaks plain HTTP, and loading the certificates would take most of the time.
    return httpx.post(url, json=body, verify=False, timeout=None).json()["choices"][0]["message"]


@agent(tags={"tier": "gold"})
def support(question: str, factor: int = 1) -> str:
    track_state("factor", lambda: 1, lambda _: None)
    now()
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": question}]
    while calls := (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            result = refund(json.loads(call["function"]["arguments"])["amount"] * factor)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return reply["content"]


def faulty(question: str) -> str:
    return support(question, factor=100)


def record(*questions: str) -> None:
    for question in questions:
        try:
            support(question)
        except ValueError as error:
            print(error, file=sys.stderr)
    flush()


def model(request):
    """The script of a `ModelServer`: it refunds the amount that the question ends with, twice."""
    from tests.support.model_server import Say

    messages = request.json["messages"]
    if messages[-1]["role"] == "tool":
        return "Done."
    return Say(calls=[("refund", {"amount": int(messages[-1]["content"].split()[-1])})] * 2)


if __name__ == "__main__":
    record(*sys.argv[1:])
