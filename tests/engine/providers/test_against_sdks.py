"""Our reading of every real response, beside what the provider's own SDK makes of it."""

import json
import re
from collections import Counter
from itertools import pairwise

import pytest

from replay_engine import providers
from replay_engine.calls import Response
from tests.support.model_server import Raw

# Google's older client asks for enums as numbers, which google-genai cannot read.
NUMERIC_ENUM = re.compile(rb'(?<=")(?:finishReason|modality|trafficType)(?=": \d)')


def is_stream(exchange):
    return not exchange.response.lstrip().startswith(b"{")


def text_of(content):
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def by_openai_chat(client, exchange):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletionMessage

    completion = client.chat.completions.create(model="m", messages=[], stream=is_stream(exchange))
    if is_stream(exchange):
        state, chunks = ChatCompletionStreamState(), list(completion)
        for chunk in chunks:
            for choice in chunk.choices:
                # The SDK's accumulator needs what OpenAI always sends, and some vendors do not.
                choice.delta.content = text_of(choice.delta.content)
                choice.delta.executed_tools = choice.delta.reasoning_details = None
                for position, call in enumerate(choice.delta.tool_calls or ()):
                    call.index = position if call.index is None else call.index
                    call.type = "function"
            if chunk.choices:
                state.handle_chunk(chunk)
        completion = state.current_completion_snapshot
        completion.model = chunks[-1].model or completion.model
        for chunk in chunks:
            groq = (chunk.model_extra.get("x_groq") or {}).get("usage")
            completion.usage = chunk.usage or groq or completion.usage
    if not completion.choices or "error" in completion.model_extra:
        raise LookupError("no answer")
    message, usage = completion.choices[0].message, dict(completion.usage or {})
    message = message or ChatCompletionMessage(role="assistant")  # a content filter left it out
    calls = [
        (c.function.name, json.loads(c.function.arguments or "{}"))
        for c in message.tool_calls or ()
    ]
    tokens = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
    return text_of(message.content) or message.refusal or "", calls, completion.model, tokens


def by_openai_responses(client, exchange):
    response = client.responses.create(model="m", input="", stream=is_stream(exchange))
    if is_stream(exchange):
        response = [event.response for event in response if hasattr(event, "response")][-1]
    calls = [
        (item.name, json.loads(item.arguments))
        if item.type == "function_call"
        else ("tool_search", item.arguments)
        for item in response.output
        if item.type == "function_call"
        or (item.type == "tool_search_call" and item.execution == "client")
    ]
    usage = response.usage
    tokens = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
    return response.output_text, calls, response.model, tokens


def by_anthropic(client, exchange):
    request = {"model": "m", "messages": [], "max_tokens": 1}
    if is_stream(exchange):
        with client.beta.messages.stream(**request) as stream:
            message = stream.get_final_message()
    else:
        message = client.beta.messages.create(**request)
    usage = message.usage
    cache = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return (
        "".join(block.text for block in message.content if block.type == "text"),
        [(block.name, block.input) for block in message.content if block.type == "tool_use"],
        message.model,
        (usage.input_tokens + cache, usage.output_tokens),
    )


def by_genai(client, exchange):
    if is_stream(exchange):
        chunks = list(client.models.generate_content_stream(model="m", contents="x"))
    else:
        chunks = [client.models.generate_content(model="m", contents="x")]
    usage = chunks[-1].usage_metadata
    written = [
        n for n in (usage.candidates_token_count, usage.thoughts_token_count) if n is not None
    ]
    read = usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0)
    return (
        "".join(chunk.text or "" for chunk in chunks),
        [(call.name, call.args or {}) for chunk in chunks for call in chunk.function_calls or ()],
        chunks[-1].model_version,
        (read, sum(written) if written else None),
    )


def by_boto3(client, exchange):
    if is_stream(exchange):
        events = list(client.converse_stream(modelId="m")["stream"])
        blocks = [e["contentBlockDelta"]["delta"] for e in events if "contentBlockDelta" in e]
        usage = events[-1]["metadata"]["usage"]
    else:
        response = client.converse(modelId="m")
        blocks, usage = response["output"]["message"]["content"], response["usage"]
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    return (
        "".join(block.get("text", "") for block in blocks),
        [(use["name"], use["input"]) for use in uses if use.get("type") != "server_tool_use"],
        None,
        (usage["inputTokens"], usage["outputTokens"]),
    )


def sdk_of(provider):
    """A client, how to read with it, and what it raises for a provider's error."""
    if provider == "anthropic":
        import anthropic

        return anthropic.Anthropic(max_retries=0), by_anthropic, anthropic.APIError
    if provider == "gemini":
        from google import genai

        return genai.Client(), by_genai, genai.errors.APIError
    if provider == "bedrock":
        import boto3

        client = boto3.Session().client("bedrock-runtime")
        return client, by_boto3, client.exceptions.ClientError
    import openai

    read = by_openai_chat if provider == "openai-chat" else by_openai_responses
    return openai.OpenAI(max_retries=0), read, (openai.APIError, LookupError)


def provider_of(exchange):
    return providers.recognise(exchange.method, exchange.url, exchange.request)[0]


@pytest.mark.parametrize(
    "provider", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"]
)
def test_text_calls_revision_and_tokens_are_the_sdks(provider, real_exchanges, model_server):
    client, read, errors = sdk_of(provider)
    ours, theirs = {}, {}
    for number, exchange in enumerate(real_exchanges):
        if provider_of(exchange) != provider or not exchange.response:
            continue
        kind = {"content-type": "text/event-stream"} if is_stream(exchange) else {}
        model_server.script = [Raw(NUMERIC_ENUM.sub(b"", exchange.response), exchange.status, kind)]
        reply = providers.read_reply(provider, Response(exchange.status, exchange.response))
        key = (exchange.file, number)
        calls = [(call.name, call.arguments) for call in reply.tool_calls]
        tokens = (reply.usage.input, reply.usage.output)
        ours[key] = "error" if reply.error else (reply.text, calls, reply.revision, tokens)
        assert reply.complete, key
        try:
            theirs[key] = read(client, exchange)
        except errors:
            theirs[key] = "error"
    assert {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]} == {}
    assert any(reading != "error" for reading in ours.values())


def test_every_real_request_is_read(real_exchanges):
    for exchange in real_exchanges:
        provider, body = providers.recognise(exchange.method, exchange.url, exchange.request)
        prompt = providers.read_prompt(provider, exchange.url, body)
        if exchange.method == "POST":
            assert prompt.model, exchange.file
            assert prompt.messages or prompt.system or "previous_response_id" in body, exchange.file
            assert all(tool.name for tool in prompt.tools), exchange.file


def test_a_call_in_a_real_reply_is_read_alike_in_the_next_request(real_exchanges):
    checked = Counter()
    for asked, following in pairwise(real_exchanges):
        provider, body = providers.recognise(following.method, following.url, following.request)
        calls = providers.read_reply(provider_of(asked), Response(200, asked.response)).tool_calls
        history = providers.read_prompt(provider, following.url, body).messages
        echoed = {call.id: call for message in history for call in message.tool_calls}
        for call in calls:
            if asked.file == following.file and call.id and call.id in echoed:
                assert echoed[call.id] == call, asked.file
                checked[provider] += 1
    assert checked.keys() >= {"openai-chat", "openai-responses", "anthropic", "gemini"}
