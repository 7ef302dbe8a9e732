"""Recognising, reading and comparing requests, in every wire format."""

import copy
import json

import pytest

from replay_engine.calls import Request
from replay_engine.providers import (
    comparable,
    read_prompt,
    read_settings,
    recognise,
    rewrite,
    route,
)
from replay_engine.providers.formats import FORMATS
from replay_engine.providers.neutral import ToolDefinition
from tests.engine.providers.samples import (
    SCHEMA,
    URLS,
    conversation,
    each_provider,
    prompt_of,
    request_of,
)
from tests.engine.providers.test_replies import places, swapped


@each_provider
def test_one_conversation_reads_alike_in_every_format(provider):
    request = request_of(provider)
    assert recognise("post", request.url, request.body) == (provider, conversation(provider))
    prompt = prompt_of(provider, request)
    assert (prompt.model, prompt.system, prompt.parameters) == ("m", "Be kind.", {"max_tokens": 9})
    assert prompt.tools == (ToolDefinition("f", "Does f.", SCHEMA),)
    assert [m.text for m in prompt.messages] == ["Hi", "", "one", "two"]
    assert prompt == prompt_of("openai-chat", request_of("openai-chat"))


@pytest.mark.parametrize(
    ("path", "body", "provider", "model"),
    [
        ("/channels/1/messages", {"content": "hello"}, None, None),
        ("/channels/1/messages", {"messages": [{"text": "hello"}]}, None, None),
        ("/v1/messages/count_tokens", {"model": "m", "messages": []}, None, None),
        ("/surveys/3/responses", {"input": "yes"}, None, None),
        ("/cars/responses", {"model": "T"}, None, None),
        ("/chat/completions", [1], None, None),
        ("/videos/embed", {"input": "url"}, None, None),
        ("/v1/chat/completions/#stream", {"model": "m", "messages": []}, "openai-chat", "m"),
        ("/openai/deployments/d/chat/completions?v=1", {"messages": []}, "openai-chat", "d"),
        ("/v1/responses/compact", {"model": "m", "input": []}, "openai-responses", "m"),
        ("/models/c@1:rawPredict", {"anthropic_version": "v", "messages": []}, "anthropic", "c@1"),
        ("/model/c%3A0/invoke", {"anthropic_version": "v", "messages": []}, "anthropic", "c:0"),
        ("/model/arn%3Aa%2Fb/converse-stream", {"messages": []}, "bedrock", "arn:a/b"),
        ("/v1/embeddings", {"model": "e", "input": "x"}, "embeddings", "e"),
        ("/v1beta/models/e:batchEmbedContents", {"requests": []}, "embeddings", "e"),
        ("/model/titan-embed/invoke", {"inputText": "x"}, "embeddings", "titan-embed"),
    ],
)
def test_a_model_call_is_known_by_path_and_shape_together(path, body, provider, model):
    url = "http://any.host" + path
    found = recognise("POST", url, json.dumps(body).encode())
    assert (found and found[0]) == provider
    assert read_settings(provider, url, body)[0] == model


def test_only_a_poll_is_a_model_call_by_get():
    assert (
        recognise("GET", "http://h/v1/responses/resp_1?stream=true", b"")[0] == "openai-responses"
    )
    assert recognise("GET", "http://h/surveys/responses/17", b"") is None
    assert recognise("DELETE", "http://h/v1/responses/resp_1", b"") is None


def test_a_route_leaves_out_the_base_url_and_nothing_else():
    assert (
        route("openai-responses", "http://h/proxy/v1/responses/resp_1?x=1") == "/responses/resp_1"
    )
    assert route("bedrock", "http://h/aws/model/m/converse-stream") == "/model/m/converse-stream"
    assert route("gemini", URLS["gemini"]) == "/v1beta/models/m:streamGenerateContent"


def test_attachments_differ_when_their_content_does():
    def attachments(url):
        content = [
            {"type": "text", "text": "See"},
            {"type": "image_url", "image_url": {"url": url}},
        ]
        body = {"messages": [{"role": "user", "content": content}]}
        return read_prompt("openai-chat", "", body).messages[0].attachments

    assert attachments("a") == attachments("a") != attachments("b")


@each_provider
def test_ids_and_finishing_order_are_not_compared(provider):
    body = conversation(provider)
    untouched = copy.deepcopy(body)
    assert comparable(provider, body) == comparable(
        provider, conversation(provider, ids=("z", "y"), results=((1, "two"), (0, "one")))
    )
    assert body == untouched


@each_provider
@pytest.mark.parametrize("ids", [("", ""), ("same", "same")])
def test_empty_and_reused_ids_pair_by_position(provider, ids):
    plain = comparable(provider, conversation(provider))
    assert comparable(provider, conversation(provider, ids)) == plain
    assert comparable(provider, conversation(provider, ids, ((0, "two"), (1, "one")))) != plain


@each_provider
def test_results_given_to_the_wrong_calls_differ(provider):
    crossed = conversation(provider, results=((1, "one"), (0, "two")))
    assert comparable(provider, crossed) != comparable(provider, conversation(provider))


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
def test_only_a_cache_key_that_a_framework_made_up_is_not_compared(provider):
    def keyed(key):
        return comparable(provider, conversation(provider) | {"prompt_cache_key": key})

    assert keyed("agents-sdk:run:1") == keyed("agents-sdk:run:2")
    assert keyed("mine-1") != keyed("mine-2")


def test_results_of_calls_that_only_the_provider_holds():
    def body(previous, *results):
        items = [{"type": "function_call_output", "call_id": i, "output": o} for i, o in results]
        return comparable("openai-responses", {"previous_response_id": previous, "input": items})

    assert body("r1", ("a", 1), ("b", 2)) == body("r2", ("b", 2), ("a", 1))
    assert body("r1", ("a", 1), ("b", 2)) != body("r1", ("b", 1), ("a", 2))


@each_provider
def test_any_part_of_a_request_may_have_the_wrong_type(provider):
    whole = conversation(provider)
    for path in places(whole):
        for wrong in (None, 1, "x", [[]], {"x": {}}):
            body = swapped(whole, path, wrong)
            request = Request("POST", URLS[provider], json.dumps(body).encode())
            changed = rewrite(provider, request, model="n", system="S", set={"top_p": 1})
            assert isinstance(prompt_of(provider, changed).system, str)
            assert all(isinstance(m.text, str) for m in prompt_of(provider, request).messages)
            json.dumps(comparable(provider, body))


@pytest.mark.parametrize(
    ("provider", "extra", "effects"),
    [
        ("openai-responses", {"tools": [{"type": "mcp", "server_label": "crm"}]}, "'crm'"),
        ("openai-responses", {"conversation": "conv_1"}, "stored conversation"),
        ("anthropic", {"mcp_servers": [{"name": "crm"}]}, "'crm'"),
        ("gemini", {"tools": [{"mcpServers": [{"name": "crm"}]}]}, "'crm'"),
    ],
)
def test_real_effects_are_named(provider, extra, effects):
    assert read_prompt(provider, "", conversation(provider)).real_effects == ()
    [effect] = read_prompt(provider, "", conversation(provider) | extra).real_effects
    assert effects in effect


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_can_be_recognised_and_sent_again(name):
    assert FORMATS[name].api.base_url.startswith(("https://", "http://127.0.0.1:"))
    assert FORMATS[name].endings or name == "local"  # a local model is called with no HTTP
