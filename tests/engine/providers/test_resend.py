"""Changing a recorded request, and where it is sent."""

import json

import pytest

from replay_engine import UsageError
from replay_engine.calls import Request
from replay_engine.providers import (
    addressed,
    recognise,
    rewrite,
)
from tests.engine.providers.samples import (
    URLS,
    each_provider,
    prompt_of,
    request_of,
)


@each_provider
def test_rewriting_changes_what_was_asked_and_nothing_else(provider):
    before = prompt_of(provider, request_of(provider))
    changes = {"temperature": 0, "max_tokens": None, "extra.flag": False}
    changed = rewrite(provider, request_of(provider), model="n:1", system="Be curt.", set=changes)
    after = prompt_of(provider, changed)
    assert (after.model, after.system, after.parameters) == ("n:1", "Be curt.", {"temperature": 0})
    assert (after.messages, after.tools) == (before.messages, before.tools)
    assert json.loads(changed.body)["extra"] == {"flag": False}
    assert recognise("POST", changed.url, request_of(provider).body)[0] == provider


@each_provider
def test_a_rewrite_that_changes_nothing_keeps_the_bytes(provider):
    request = request_of(provider)
    assert rewrite(provider, request, model="m", set={"max_tokens": 9}) == request


def test_a_system_prompt_is_added_where_there_was_none():
    request = Request("POST", URLS["openai-chat"], b'{"messages":[{"role":"user","content":"Hi"}]}')
    prompt = prompt_of("openai-chat", rewrite("openai-chat", request, system="New."))
    assert (prompt.system, len(prompt.messages)) == ("New.", 1)


KEYS = {
    "OPENAI_API_KEY": "o",
    "ANTHROPIC_API_KEY": "a",
    "GEMINI_API_KEY": "g",
    "AWS_BEARER_TOKEN_BEDROCK": "b",
    "AWS_REGION": "eu-west-1",
}


@pytest.mark.parametrize(
    ("provider", "url", "header"),
    [
        ("openai-chat", "api.openai.com/v1/chat/completions", ("authorization", "Bearer o")),
        ("openai-responses", "api.openai.com/v1/responses", ("authorization", "Bearer o")),
        ("anthropic", "api.anthropic.com/v1/messages?beta=true", ("x-api-key", "a")),
        (
            "gemini",
            "generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse",
            ("x-goog-api-key", "g"),
        ),
        (
            "bedrock",
            "bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse",
            ("authorization", "Bearer b"),
        ),
    ],
)
def test_a_key_goes_to_the_providers_own_host_never_the_logs(provider, url, header):
    request = addressed(provider, request_of(provider), environ=KEYS)
    assert request.url == "https://" + url
    assert header in request.headers.items()


@each_provider
@pytest.mark.parametrize(
    "logged", ["@logged.example/x", ".logged.example", "//logged.example/model/x", "", "?x=://y"]
)
def test_no_logged_url_moves_the_host(provider, logged):
    from urllib.parse import urlsplit

    request = Request("POST", logged, b"{}")
    assert (
        urlsplit(addressed(provider, request, base_url="http://mine", environ={}).url)[1] == "mine"
    )


def test_the_flag_beats_the_variable_and_another_host_needs_no_key():
    environ = {"OPENAI_BASE_URL": "http://variable/v1/"}
    request = request_of("openai-chat")
    assert addressed("openai-chat", request, environ=environ).url.startswith("http://variable/v1/c")
    sent = addressed("openai-chat", request, base_url="http://flag", environ=environ)
    assert (sent.url, "authorization" in sent.headers) == ("http://flag/chat/completions", False)


def test_a_missing_key_is_named():
    with pytest.raises(UsageError, match="Set ANTHROPIC_API_KEY"):
        addressed("anthropic", request_of("anthropic"), environ={})


def test_requests_recorded_on_vertex_go_to_the_makers_api_on_request():
    vertex = "https://logged.example/v1/projects/p/locations/l/publishers/"
    google = "https://generativelanguage.googleapis.com"
    gemini = Request("POST", vertex + "google/models/m:generateContent", b"{}")
    assert addressed("gemini", gemini, base_url=google, environ=KEYS).url.endswith(
        "com/v1beta/models/m:generateContent"
    )
    claude = Request(
        "POST", vertex + "anthropic/models/c@1:rawPredict", b'{"anthropic_version":"v"}'
    )
    sent = addressed("anthropic", claude, base_url="https://api.anthropic.com", environ=KEYS)
    assert (sent.url, sent.body) == ("https://api.anthropic.com/v1/messages", b'{"model":"c-1"}')


def test_bedrock_is_signed_with_the_environments_keys():
    environ = {"AWS_ACCESS_KEY_ID": "AKIAX", "AWS_SECRET_ACCESS_KEY": "s"}
    signed = addressed("bedrock", request_of("bedrock"), environ=environ).headers["Authorization"]
    assert signed.startswith("AWS4-HMAC-SHA256 Credential=AKIAX/")
    assert "/us-east-1/bedrock/aws4_request" in signed
