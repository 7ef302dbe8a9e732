"""A small agent on the real openai SDK, and a model for it whose habits a test can change."""

import atexit
import json
import os
from functools import cache

import pytest

from replay_engine import agent, tool
from tests.support.model_server import Say
from tests.support.recording import record

PROMPT = "You handle refunds."
ALIAS, REVISION = "gpt-4o", "gpt-4o-2024-08-06"

executed = []


@tool(effect="read")
def get_order(id):
    executed.append("get_order")
    return {"total": 10}


@tool(effect="write")
def refund(id, amount):
    executed.append("refund")
    return "refunded"


@cache
def client(base_url):
    from openai import OpenAI

    made = OpenAI(base_url=base_url, max_retries=0)
    atexit.register(made.close)
    return made


@agent(name="refunds")
def handle(order, prompt=PROMPT, **parameters):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": order}]
    chat = client(os.environ["OPENAI_BASE_URL"]).chat.completions
    while True:
        message = chat.create(model=ALIAS, messages=messages, **parameters).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.to_dict())
        for call in message.tool_calls:
            function = {"get_order": get_order, "refund": refund}[call.function.name]
            result = function(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})


def turn_of(seen):
    return sum(message["role"] == "assistant" for message in seen.json["messages"])


def clerk(*, amount=10, text="I refunded 10 dollars.", revision=REVISION, **turns):
    """A script for `ModelServer`. `turn0=Say(...)` and so on replace whole answers."""

    def script(seen):
        order = seen.json["messages"][1]["content"]
        usual = [
            Say(calls=[("get_order", {"id": order})]),
            Say(calls=[("refund", {"id": order, "amount": amount})]),
            Say(text),
        ]
        answer = turns.get(f"turn{turn_of(seen)}") or usual[turn_of(seen)]
        if isinstance(answer, Say):
            answer.revision = revision if seen.json["model"] in (ALIAS, REVISION) else None
        return answer

    return script


@pytest.fixture
def refunded(model_server):
    """A recorded run: model, get_order, model, refund, model. The server is as good as new."""
    model_server.script = clerk()
    run = record(handle, "A1")
    model_server.requests.clear()
    executed.clear()
    return run
