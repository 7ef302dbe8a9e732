import json

import httpx
import ollama
import pytest

from replay_engine import agent, replay_run
from tests.support.model_server import Raw
from tests.support.recording import record

# Ollama's older clients cannot be closed.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

CALL = {"function": {"name": "find_parcel", "arguments": {"order_id": "A7"}}}
LAST = {"done": True, "done_reason": "stop", "prompt_eval_count": 11, "eval_count": 7}


def answering(seen):
    def part(text, **more):
        if seen.path == "/api/generate":
            return {"model": seen.json["model"], "response": text}
        return {
            "model": seen.json["model"],
            "message": {"role": "assistant", "content": text} | more,
        }

    if not seen.json["stream"]:
        return Raw(part("Looking.", tool_calls=[CALL]) | LAST)
    parts = [part("Look") | {"done": False}, part("ing.", tool_calls=[CALL]) | LAST]
    lines = [json.dumps(one) + "\n" for one in parts]
    return Raw(lines, headers={"content-type": "application/x-ndjson"})


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_chat_is_a_decision(model_server, stream):
    def asking(system):
        @agent
        def ask():
            messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
            reply = ollama.Client(model_server.url).chat("llama3", messages, stream=stream)
            return "".join(part.message.content for part in (reply if stream else [reply]))

        return ask

    model_server.script = answering
    run = record(asking("Be kind."))

    [step] = run.steps
    assert (step.provider, step.model, step.text) == ("ollama", "llama3", "Looking.")
    assert ([call.name for call in step.tool_calls], step.usage.output) == (["find_parcel"], 7)
    live = replay_run(run, asking("Be kind."), "stepwise", model="qwen3", set={"temperature": 0})
    sent = model_server.requests[-1].json
    assert (sent["model"], sent["options"]["temperature"]) == ("qwen3", 0)
    assert live.verdict in ("identical", "equivalent")
    model_server.stop()
    assert replay_run(run, asking("Be kind.")).verdict == "identical"
    assert replay_run(run, asking("Be curt.")).divergences[0].type == "request_changed"


def test_a_bare_prompt_from_the_async_client(model_server):
    @agent
    async def complete():
        return (await ollama.AsyncClient(model_server.url).generate("llama3", "Hi")).response

    model_server.script = answering
    run = record(complete)
    model_server.stop()

    assert [(step.kind, step.text) for step in run.steps] == [("model", "Looking.")]
    assert replay_run(run, complete).verdict == "identical"


def test_a_web_apps_own_chat_route_is_no_model(model_server):
    model_server.script = [Raw({"sent": True})]
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "chat_id": 7}
    run = record(agent(lambda: httpx.post(model_server.url + "/api/chat", json=body).json()))
    assert [(step.kind, step.effect) for step in run.steps] == [("tool", "write")]
