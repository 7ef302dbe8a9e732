"""One conversation, as a request in each wire format."""

import json

import pytest

from replay_engine.calls import Request
from replay_engine.providers import (
    read_prompt,
)

SCHEMA = {"type": "object"}
URLS = {
    "openai-chat": "https://logged.example/api/v1/chat/completions",
    "openai-responses": "https://logged.example/v1/responses",
    "anthropic": "https://logged.example/v1/messages?beta=true",
    "gemini": "https://logged.example/v1beta/models/m:streamGenerateContent?alt=sse",
    "bedrock": "https://logged.example/model/m/converse",
}
each_provider = pytest.mark.parametrize("provider", URLS)


def conversation(provider, ids=("a", "b"), results=((0, "one"), (1, "two"))):
    """A question, two parallel calls, and results given as (which call, text)."""
    calls = [(ids[0], {"n": 1}), (ids[1], {"n": 2})]
    given = [(ids[which], text) for which, text in results]
    tool = {"name": "f", "description": "Does f."}
    question = {"role": "user", "content": "Hi"}
    if provider == "openai-chat":
        asked = [{"id": i, "function": {"name": "f", "arguments": json.dumps(a)}} for i, a in calls]
        messages = [{"role": "developer", "content": "Be kind."}, question]
        messages.append({"role": "assistant", "content": None, "tool_calls": asked})
        messages += ({"role": "tool", "tool_call_id": i, "content": text} for i, text in given)
        tools = [{"type": "function", "function": tool | {"parameters": SCHEMA}}]
        return {"model": "m", "messages": messages, "tools": tools, "max_tokens": 9}
    if provider == "openai-responses":
        call = {"type": "function_call", "name": "f"}
        items = [
            call | {"id": f"fc_{i}", "call_id": i, "arguments": json.dumps(a)} for i, a in calls
        ]
        items += ({"type": "function_call_output", "call_id": i, "output": t} for i, t in given)
        body = {"model": "m", "instructions": "Be kind.", "input": [question, *items]}
        return body | {"tools": [tool | {"parameters": SCHEMA}], "max_output_tokens": 9}
    if provider == "anthropic":
        asked = [{"type": "tool_use", "id": i, "name": "f", "input": a} for i, a in calls]
        told = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in given]
        turns = [{"role": "assistant", "content": asked}, {"role": "user", "content": told}]
        body = {"model": "m", "system": [{"type": "text", "text": "Be kind."}], "max_tokens": 9}
        return body | {"messages": [question, *turns], "tools": [tool | {"input_schema": SCHEMA}]}
    if provider == "gemini":
        asked = [{"functionCall": {"id": i, "name": "f", "args": a}} for i, a in calls]
        told = [{"functionResponse": {"id": i, "name": "f", "response": t}} for i, t in given]
        turns = [("user", [{"text": "Hi"}]), ("model", asked), ("user", told)]
        return {
            "system_instruction": {"parts": [{"text": "Be kind."}]},
            "contents": [{"role": role, "parts": parts} for role, parts in turns],
            "tools": [{"functionDeclarations": [tool | {"parameters_json_schema": SCHEMA}]}],
            "generationConfig": {"maxOutputTokens": 9},
        }
    asked = [{"toolUse": {"toolUseId": i, "name": "f", "input": a}} for i, a in calls]
    told = [{"toolResult": {"toolUseId": i, "content": [{"text": text}]}} for i, text in given]
    turns = [("user", [{"text": "Hi"}]), ("assistant", asked), ("user", told)]
    return {
        "system": [{"text": "Be kind."}],
        "messages": [{"role": role, "content": blocks} for role, blocks in turns],
        "toolConfig": {"tools": [{"toolSpec": tool | {"inputSchema": {"json": SCHEMA}}}]},
        "inferenceConfig": {"maxTokens": 9},
    }


def request_of(provider):
    return Request("POST", URLS[provider], json.dumps(conversation(provider)).encode())


def prompt_of(provider, request):
    return read_prompt(provider, request.url, json.loads(request.body))
