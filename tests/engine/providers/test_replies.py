"""Responses, with a small fixture for each oddity that real providers send."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.calls import Response
from replay_engine.providers import comparable, has_ended, read_prompt, read_reply, recognise
from replay_engine.providers.formats import FORMATS
from replay_engine.providers.neutral import ToolCall, Usage
from tests.support.model_answers import Say, aws_event, render, sse

PATHS = {
    "openai-chat": ("/chat/completions", "/chat/completions"),
    "openai-responses": ("/responses", "/responses"),
    "anthropic": ("/messages", "/messages"),
    "gemini": ("/models/m:generateContent", "/models/m:streamGenerateContent"),
    "bedrock": ("/model/m/converse", "/model/m/converse-stream"),
}
SAID = Say("Grüße, 世界", [("look", {"q": "é"}), ("book", {"n": [1, 2]})], revision="m-1")


def chunks_of(provider, streamed, say=SAID):
    return render(say, PATHS[provider][streamed], {"stream": streamed}).chunks()


def read(provider, body, status=200):
    if not isinstance(body, bytes):
        body = b"".join(body) if isinstance(body, list) else json.dumps(body).encode()
    return read_reply(provider, Response(status, body))


def chat(**message):
    return read("openai-chat", {"choices": [{"message": message}]})


def chat_stream(*calls):
    events = [sse({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls]
    return read("openai-chat", [*events, sse("[DONE]")]).tool_calls


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("provider", PATHS)
def test_one_answer_reads_alike_in_every_format(provider, streamed):
    reply = read(provider, chunks_of(provider, streamed))
    assert reply.text == SAID.text
    assert [(call.name, call.arguments) for call in reply.tool_calls] == SAID.calls
    assert reply.revision == (None if provider == "bedrock" else "m-1")
    assert (reply.usage.input, reply.usage.output) == (11, 7)
    assert (reply.complete, reply.decides, reply.error) == (True, True, None)


@pytest.mark.parametrize("provider", PATHS)
def test_a_stream_has_ended_only_with_its_terminal_event(provider):
    chunks = chunks_of(provider, streamed=True)
    whole = b"".join(chunks)
    assert has_ended(provider, Response(200, whole))
    for size in range(len(whole) - len(chunks[-1]) + 1):
        assert not has_ended(provider, Response(200, whole[:size]))


@pytest.mark.parametrize("provider", PATHS)
def test_a_cut_stream_gives_the_text_so_far(provider):
    chunks = chunks_of(provider, streamed=True, say=Say("abcd"))
    upto = next(i for i, chunk in enumerate(chunks) if b'"ab"' in chunk) + 1
    reply = read(provider, [*chunks[:upto], chunks[upto][:20]])
    assert (reply.text, reply.complete) == ("ab", False)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ({}, {}),
        ({"arguments": ""}, {}),
        ({"arguments": None}, {}),
        ({"arguments": {"a": 1}}, {"a": 1}),
        ({"arguments": '{"a": 1'}, '{"a": 1'),
        ({"arguments": "[" * 100_000}, "[" * 100_000),
    ],
    ids=["absent", "empty", "null", "object", "invalid", "too deep"],
)
def test_odd_arguments(function, arguments):
    reply = chat(tool_calls=[{"id": "", "function": {"name": "f"} | function}])
    assert reply.tool_calls == (ToolCall("f", arguments, None),)


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_streamed_calls_with_no_index_of_their_own_stay_apart(index):
    assert chat_stream(
        index | {"id": "a", "function": {"name": "f", "arguments": '{"n":'}},
        index | {"function": {"arguments": "1}"}},
        index | {"id": "b", "function": {"name": "f", "arguments": '{"n":2}'}},
    ) == (ToolCall("f", {"n": 1}, "a"), ToolCall("f", {"n": 2}, "b"))


def test_interleaved_deltas_that_repeat_their_name():
    assert chat_stream(
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": "["}},
        {"index": 1, "id": "b", "function": {"name": "g", "arguments": "2"}},
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": "1]"}},
    ) == (ToolCall("f", [1], "a"), ToolCall("g", 2, "b"))


def test_content_as_a_list_leaves_out_thinking():
    parts = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Yes."}]
    assert chat(content=parts).text == "Yes."


def test_a_refusal_is_what_the_model_says():
    assert chat(content=None, refusal="I cannot.").text == "I cannot."


def stopped_for(provider, reason):
    """A plain response and a stream that end for this reason."""
    if provider == "openai-chat":
        body = {"choices": [{"message": {}, "delta": {}, "finish_reason": reason}]}
        return body, [sse(body), sse({"choices": [{"finish_reason": None}]}), sse("[DONE]")]
    if provider == "openai-responses":
        body = {"status": "incomplete", "output": [], "incomplete_details": {"reason": reason}}
        return body, [sse({"type": "response.incomplete", "response": body})]
    if provider == "anthropic":
        delta = {"type": "message_delta", "delta": {"stop_reason": reason}}
        return {"content": [], "stop_reason": reason}, [sse(delta), sse({"type": "message_stop"})]
    if provider == "gemini":
        body = {"candidates": [{"finishReason": reason}]}
        return body, [sse(body), sse({"candidates": [{}]})]
    return {"output": {}, "stopReason": reason}, [aws_event("messageStop", {"stopReason": reason})]


@pytest.mark.parametrize(
    ("provider", "cut_off", "refused", "ordinary"),
    [
        ("openai-chat", "length", "content_filter", "tool_calls"),
        ("openai-responses", "max_output_tokens", "content_filter", None),
        ("anthropic", "max_tokens", "refusal", "stop_sequence"),
        ("anthropic", "model_context_window_exceeded", "refusal", "pause_turn"),
        ("gemini", "MAX_TOKENS", "SAFETY", "STOP"),
        ("gemini", "MAX_TOKENS", "RECITATION", "OTHER"),
        ("bedrock", "max_tokens", "guardrail_intervened", "end_turn"),
        ("bedrock", "max_tokens", "content_filtered", "tool_use"),
    ],
)
def test_the_stop_reason_tells_an_answer_that_was_cut_off_or_refused(
    provider, cut_off, refused, ordinary
):
    for reason, finish in [(cut_off, "length"), (refused, "refusal"), (ordinary, None)]:
        for body in stopped_for(provider, reason):
            reply = read(provider, body)
            assert (reply.finish, reply.complete, reply.decides) == (finish, True, True)


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("openai-chat", {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}),
        ("openai-chat", [sse({"choices": [{"delta": {"refusal": "No."}}]}), sse("[DONE]")]),
        ("openai-responses", {"output": [{"type": "message", "content": [{"type": "refusal"}]}]}),
        ("openai-responses", [sse({"type": "response.refusal.delta", "delta": "No."})]),
        ("anthropic", {"content": [], "amazon-bedrock-guardrailAction": "INTERVENED"}),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}),
        ("gemini", [sse({"promptFeedback": {"blockReason": "SAFETY"}})]),
        ("local", {"refusal": "No."}),
    ],
)
def test_refusals_that_no_stop_reason_shows(provider, body):
    reply = read(provider, body)
    assert (reply.finish, reply.decides) == ("refusal", True)


def test_real_answers_that_were_cut_off_or_refused(real_exchanges):
    signs = {
        "length": (b'"length"', b'"MAX_TOKENS"', b'eason":"max_tokens"'),
        "refusal": (b'"SAFETY"', b'"content_filter"'),
    }
    seen = set()
    for exchange in real_exchanges:
        found = recognise(exchange.method, exchange.url, exchange.request)
        if found and not (reply := read(found[0], exchange.response, exchange.status)).error:
            finish = reply.finish
            shown = [k for k, words in signs.items() if any(w in exchange.response for w in words)]
            expected = ["refusal"] if "refused" in exchange.file else shown
            assert ([finish] if finish else []) == expected, exchange.file
            seen.add(finish)
    assert seen == {None, "length", "refusal"}


def test_the_older_function_call_and_custom_tools():
    assert chat(function_call={"name": "f", "arguments": "{}"}).tool_calls == (ToolCall("f", {}),)
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "1"}}
    assert chat(tool_calls=[custom]).tool_calls == (ToolCall("sql", "1", "c"),)


def test_crlf_comments_empty_choices_and_further_choices_in_a_stream():
    body = (
        b'\xef\xbb\xbf: keep-alive\r\n\r\ndata: {"choices": [], "model": ""}\r\n\r\n'
        b'data:{"model": "m-1", "choices": [{"index": 0,\r\n'
        b'data: "delta": {"content": "a\xe2\x80\xa8b"}}]}\r\n\r\n'
        b'data: {"choices": [{"index": 1, "delta": {"content": "other"}}]}\r\n\r\n'
        b"data: [DONE]\r\n\r\n"
    )
    reply = read("openai-chat", body)
    assert (reply.text, reply.revision, reply.complete) == ("a\u2028b", "m-1", True)


@pytest.mark.parametrize(
    ("provider", "last"),
    [
        ("openai-chat", sse({"error": {"code": 502, "message": "boom"}})),
        ("openai-chat", sse("boom", "error")),
        ("openai-responses", sse({"type": "error", "code": "x", "message": "boom"}, "error")),
        ("anthropic", sse({"type": "error", "error": {"message": "boom"}}, "error")),
        ("gemini", sse({"error": {"status": "INTERNAL", "message": "boom"}})),
        ("bedrock", aws_event("throttlingException", {"message": "boom"}, "exception")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_in_mid_stream_is_no_decision(provider, last):
    reply = read(provider, [*chunks_of(provider, streamed=True)[:2], last])
    assert reply.error.endswith("boom")
    assert (reply.complete, reply.decides) == (True, False)


@pytest.mark.parametrize("provider", [*PATHS, "embeddings"])
@pytest.mark.parametrize(
    ("status", "body", "error"),
    [
        (200, {"error": {"code": "busy", "message": "later"}}, "busy: later"),
        (500, {"error": {"message": "oops"}}, "HTTP 500: oops"),
        (502, b"<h1>Bad gateway</h1>", "HTTP 502: <h1>Bad gateway</h1>"),
        (503, b"", "HTTP 503"),
    ],
)
def test_errors_by_status_and_inside_a_200(provider, status, body, error):
    reply = read(provider, body, status)
    assert (reply.error, reply.decides) == (error, False)


def test_what_holds_no_decision():
    assert not read("openai-responses", {"status": "queued", "output": []}).decides
    assert not read("openai-responses", {"object": "response.compaction", "output": []}).decides
    assert not read("openai-chat", b"").decides
    embedded = read("embeddings", {"model": "e-1", "data": [], "usage": {"prompt_tokens": 4}})
    assert (embedded.decides, embedded.revision, embedded.usage) == (False, "e-1", Usage(4))


def test_tools_that_the_provider_ran_are_kept_apart():
    search = {"type": "web_search_call", "id": "w", "action": {"query": "q"}}
    use = {"type": "server_tool_use", "id": "w", "name": "web_search", "input": {"query": "q"}}
    code = {"candidates": [{"content": {"parts": [{"executableCode": {"code": "1"}}]}}]}
    for reply, expected in [
        (
            read("openai-responses", {"output": [search]}),
            ("web_search", {"action": {"query": "q"}}),
        ),
        (read("anthropic", {"content": [use]}), ("web_search", {"query": "q"})),
        (read("gemini", code), ("code_execution", {"code": "1"})),
    ]:
        assert [(call.name, call.arguments) for call in reply.provider_calls] == [expected]
        assert reply.tool_calls == ()


def test_input_tokens_include_cached_ones_and_output_includes_reasoning():
    anthropic = {"input_tokens": 1, "cache_read_input_tokens": 20, "output_tokens": 3}
    anthropic["cache_creation_input_tokens"] = 300
    gemini = {"promptTokenCount": 21, "cachedContentTokenCount": 20, "thoughtsTokenCount": 2}
    gemini["candidatesTokenCount"] = 1
    assert read("anthropic", {"content": [], "usage": anthropic}).usage == Usage(321, 20, 3)
    assert read("gemini", {"usageMetadata": gemini}).usage == Usage(21, 20, 3)


def test_gemini_streams_a_json_array_and_arguments_in_pieces():
    calls = [
        {"name": "f", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "Ly"}]},
        {"partialArgs": [{"jsonPath": "$.to[0].city", "stringValue": "on"}]},
        {"partialArgs": [{"jsonPath": "$.n", "numberValue": 0}]},
    ]
    chunks = [{"candidates": [{"content": {"parts": [{"functionCall": c}]}}]} for c in calls]
    reply = read("gemini", json.dumps(chunks).encode())
    assert reply.tool_calls == (ToolCall("f", {"to": [{"city": "Lyon"}], "n": 0}),)


def test_anthropic_inside_bedrocks_frames():
    events = [chunk.partition(b"data: ")[2] for chunk in chunks_of("anthropic", streamed=True)]
    frames = [aws_event("chunk", {"bytes": base64.b64encode(e).decode()}) for e in events]
    assert read("anthropic", frames) == read("anthropic", chunks_of("anthropic", streamed=False))


def test_a_local_model_answers_with_a_message_or_a_string():
    assert read("local", b'"Hello"').text == "Hello"
    call = {"function": {"name": "f", "arguments": {"a": 1}}}
    assert read("local", {"tool_calls": [call]}).tool_calls == (ToolCall("f", {"a": 1}),)


KEYS = """messages content role type text tool_calls function name arguments id index choices delta
message usage error model input output tools system contents parts candidates functionCall args
functionResponse toolUse toolResult toolUseId tool_use_id call_id item response content_block
toolConfig partialArgs jsonPath contentBlockDelta metadata mcp_servers tool_call_id"""
WORDS = """tool assistant user model system text tool_use tool_result function_call message mcp
error
function_call_output content_block_start content_block_delta message_delta response.completed
response.output_item.added response.output_text.delta"""
NONSENSE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "\ud800", *WORDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=6)
    ),
    max_leaves=25,
)


def places(value, path=()):
    yield path
    members = value.items() if isinstance(value, dict) else ()
    for key, member in enumerate(value) if isinstance(value, list) else members:
        yield from places(member, (*path, key))


def swapped(value, path, part):
    if not path:
        return part
    copy = value.copy()
    copy[path[0]] = swapped(value[path[0]], path[1:], part)
    return copy


@given(NONSENSE, st.binary(max_size=40))
def test_nonsense_never_raises(value, noise):
    text = json.dumps(value).encode()
    for provider in (*FORMATS, "a later format"):
        assert isinstance(read_prompt(provider, "", value).system, str)
        json.dumps(comparable(provider, value))
        for body in (text, sse(value or {}) * 2, aws_event("chunk", text) + noise, noise):
            assert isinstance(read(provider, body).text, str)


@pytest.mark.parametrize("provider", PATHS)
def test_any_part_of_a_response_may_have_the_wrong_type(provider):
    from replay_engine.providers.frames import Documents, read_documents

    for streamed in (False, True):
        items = read_documents(b"".join(chunks_of(provider, streamed))).items
        for path in (path for path in places(items) if len(path) > 1):
            for wrong in (None, 1, "x", [[]], {"x": {}}):
                reply = FORMATS[provider].reply(Documents(swapped(items, path, wrong), streamed))
                assert isinstance(reply.text, str)
                assert all(isinstance(call.name, str) for call in reply.tool_calls)
