"""Differences that decide nothing: the order of definitions, and the ids that a provider issued."""

import json

import pytest
from openai import OpenAI

from replay_engine import agent, replay_run, tool
from tests.support.frameworks import calls
from tests.support.recording import record

log_call = tool(name="log_call")(lambda line: "logged")


def complete(prompt="Hi", **options):
    with OpenAI() as client:
        messages = [{"role": "user", "content": prompt}]
        return client.chat.completions.create(model="m", messages=messages, **options)


def offering(names, required):
    schema = {"type": "object", "required": list(required)}
    tools = [{"type": "function", "function": {"name": n, "parameters": schema}} for n in names]
    return agent(name="a")(lambda: complete(tools=tools).choices[0].message.content)


@pytest.mark.parametrize(("names", "required"), [("cab", "xy"), ("abc", "yx")])
def test_another_order_is_listed_and_does_not_count(model_server, names, required):
    model_server.script = ["Hello."]
    run = record(offering("abc", "xy"))

    result = replay_run(run, offering(names, required))

    assert (result.verdict, result.divergences) == ("identical", [])
    assert [change[:23] for change in result.event.changes] == ["only the order of tools"]
    assert replay_run(run, offering(names[:2] + "z", required)).verdict == "diverged"
    assert replay_run(run, offering(names, required[:1])).verdict == "diverged"


def test_a_live_models_ids_do_not_count_wherever_the_agent_passes_them_on(model_server):
    def streaming(prompt):
        @agent(name="stream")
        def stream():
            completion = complete(prompt)
            call = completion.choices[0].message.tool_calls[0]
            log_call(f"{completion.id}/{call.id}")
            yield f"data: {json.dumps({'tool': call.function.name, 'id': call.id})}\n\n"

        return stream

    model_server.script = [
        calls((name, {}, f"call_{letter * 24}"))
        for name, letter in (("look", "a"), ("look", "b"), ("leap", "c"))
    ]
    run = record(streaming("Hi"))

    assert replay_run(run, streaming("Hello"), "live").verdict == "equivalent"
    assert replay_run(run, streaming("Hello"), "live").verdict == "diverged"
