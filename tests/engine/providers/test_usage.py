"""One usage reads the same whether it was recorded or imported, in whichever spelling."""

import json
from pathlib import Path

import httpx
import pytest

from replay_engine import agent, load_run
from replay_engine.importing.importer import import_files
from replay_engine.log import open_log
from replay_engine.providers.neutral import Usage
from replay_engine.settings import load_settings
from tests.engine.importing import samples as s
from tests.support.model_answers import Raw
from tests.support.recording import record

# 100 tokens in, of which 60 were read from the cache and 30 written to it, and 25 tokens out, of
# which 20 were reasoning.
USAGE = Usage(100, 60, 25)
CHAT = {"prompt_tokens": 100, "completion_tokens": 25, "total_tokens": 125}
DETAILS = {
    "prompt_tokens_details": {"cached_tokens": 60},
    "completion_tokens_details": {"reasoning_tokens": 20},
}
CACHE = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
ANTHROPIC = {"input_tokens": 10, "output_tokens": 25, **CACHE}
BEDROCK_CACHE = {"cacheReadInputTokens": 60, "cacheWriteInputTokens": 30}
GEMINI = {
    "promptTokenCount": 70,
    "toolUsePromptTokenCount": 30,
    "cachedContentTokenCount": 60,
    "candidatesTokenCount": 5,
    "thoughtsTokenCount": 20,
    "totalTokenCount": 125,
}
SAID = {"role": "assistant", "content": "Hi"}


def chat(usage):
    return "/chat/completions", {"choices": [{"message": SAID}], "usage": usage}


def responses(usage):
    return "/responses", {"output": [s.ITEMS[3]], "usage": usage}


def anthropic(usage):
    return "/messages", {**s.ANTHROPIC[3], "usage": usage}


def bedrock(usage):
    message = {"role": "assistant", "content": [{"text": "Hi"}]}
    return "/model/m/converse", {"output": {"message": message}, "usage": usage}


def gemini(usage):
    answer = {"candidates": [{"content": s.GEMINI[3]}], "usageMetadata": usage}
    return "/models/m:generateContent", answer


PROVIDERS = {
    "openai-chat": (chat(CHAT | DETAILS), USAGE),
    "deepseek": (chat(CHAT | {"prompt_cache_hit_tokens": 60}), USAGE),
    "a gateway that adds anthropic's members": (chat(CHAT | CACHE), USAGE),
    "xai, whose reasoning is apart": (chat(CHAT | DETAILS | {"completion_tokens": 5}), USAGE),
    "openrouter, whose count of reasoning is an estimate": (
        chat(CHAT | DETAILS | {"completion_tokens_details": {"reasoning_tokens": 26}}),
        USAGE,
    ),
    "openai-responses": (
        responses(
            {
                "input_tokens": 100,
                "input_tokens_details": {"cached_tokens": 60},
                "output_tokens": 25,
                "output_tokens_details": {"reasoning_tokens": 20},
                "total_tokens": 125,
            }
        ),
        USAGE,
    ),
    "anthropic": (anthropic(ANTHROPIC), USAGE),
    "anthropic, mostly uncached": (
        anthropic(ANTHROPIC | {"input_tokens": 910}),
        Usage(1000, 60, 25),
    ),
    "anthropic, writing only": (
        anthropic({"input_tokens": 10, "cache_creation_input_tokens": 90, "output_tokens": 25}),
        Usage(100, None, 25),
    ),
    "bedrock": (
        bedrock({"inputTokens": 10, "outputTokens": 25, "totalTokens": 125, **BEDROCK_CACHE}),
        USAGE,
    ),
    "gemini": (gemini(GEMINI), USAGE),
    "gemini, cut off while thinking": (
        gemini(s.without(GEMINI, "candidatesTokenCount")),
        Usage(100, 60, 20),
    ),
    "none given": (chat(None), Usage()),
}


def otel(attributes):
    answered = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": [s.PARTS[3]]}
    return s.span(1, None, "chat", 1, 2, answered | attributes)


def langfuse(**fields):
    return {"id": "o", "traceId": "t", "type": "GENERATION", "output": SAID, **fields}


def langsmith(outputs, **fields):
    return {"id": "r", "run_type": "llm", "outputs": outputs, **fields}


def imported(record):
    Path("trace.json").write_text(json.dumps(record))
    settings = load_settings()
    with open_log(settings, create=True) as log:
        (report,) = import_files(["trace.json"], log, settings)
    return load_run(report.run_id).steps[0].usage


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_providers_usage_is_the_same_recorded_and_imported(name, model_server):
    (path, answer), expected = PROVIDERS[name]
    usage = answer.get("usage") or answer.get("usageMetadata")
    for record_ in (
        langsmith(answer),
        langfuse(output=answer),
        langfuse(usageDetails=usage),
        otel({"gcp.vertex.agent.llm_response": json.dumps(answer)}),
        otel({"openinference.span.kind": "LLM", "output.value": json.dumps(answer)}),
    ):
        assert imported(record_) == expected

    model_server.script = [Raw(answer)]
    body = {"model": "m", "max_tokens": 1, "messages": [], "input": "", "contents": []}
    run = record(agent(lambda: httpx.post(model_server.url + path, json=body).status_code))
    assert run.steps[0].usage == expected


def gen_ai(**counts):
    return {f"gen_ai.usage.{name.replace('__', '.')}": count for name, count in counts.items()}


def vercel(metadata=None, **counts):
    return {
        "ai.operationId": "ai.streamText.doStream",
        "ai.response.providerMetadata": json.dumps(metadata),
        **s.dotted("ai.usage", counts),
        **gen_ai(input_tokens=counts["inputTokens"], output_tokens=25),
    }


def openinference(**counts):
    details = {
        "prompt_details": {"cache_read": 60, "cache_write": 30},
        "completion_details": {"reasoning": 20},
    }
    return {"openinference.span.kind": "LLM", **s.dotted("llm.token_count", counts | details)}


GEN_AI = gen_ai(
    input_tokens="100",
    cache_read__input_tokens=60,
    cache_creation__input_tokens=30,
    output_tokens=25,
    reasoning__output_tokens=20,
)
LANGCHAIN = {
    "input_tokens": 100,
    "input_token_details": {"cache_read": 60, "cache_creation": 30},
    "output_tokens": 25,
    "output_token_details": {"reasoning": 20},
    "total_tokens": 125,
}
CONVENTIONS = {
    "gen_ai": otel(GEN_AI),
    "gen_ai, older names": otel(gen_ai(prompt_tokens=100, completion_tokens=25, **CACHE)),
    "gen_ai, copied from anthropic": otel(gen_ai(**ANTHROPIC)),
    "gen_ai, beside the response that it miscounts": otel(
        gen_ai(input_tokens=70, output_tokens=5)
        | {"gcp.vertex.agent.llm_response": json.dumps(gemini(GEMINI)[1])}
    ),
    "openinference": otel(openinference(prompt=100, completion=25, total=125)),
    "openinference, with parts apart": otel(openinference(prompt=10, completion=5, total=125)),
    "vercel 6": otel(
        vercel(
            {"bedrock": {"usage": BEDROCK_CACHE}},
            inputTokens=100,
            inputTokenDetails={"cacheReadTokens": 60, "cacheWriteTokens": 30},
            outputTokenDetails={"reasoningTokens": 20},
        )
    ),
    "vercel 5, openai": otel(vercel(inputTokens=100, cachedInputTokens=60, reasoningTokens=20)),
    "vercel 5, anthropic": otel(vercel({"anthropic": {"usage": ANTHROPIC}}, inputTokens=10)),
    "vercel 5, bedrock": otel(vercel({"bedrock": {"usage": BEDROCK_CACHE}}, inputTokens=10)),
    "langchain": langsmith({**SAID, "usage_metadata": LANGCHAIN}),
    "langsmith": langsmith(SAID, extra={"metadata": {"usage_metadata": LANGCHAIN}}),
    "langfuse": langfuse(
        usageDetails={"input": 10, **CACHE, "output": 5, "output_reasoning": 20, "total": 125}
    ),
    "langfuse, with sums that count the cache twice": langfuse(
        usageDetails={"input": 100, **CACHE, "output": 25}, metadata={"attributes": GEN_AI}
    ),
    "langfuse, with attributes that lack the cache": langfuse(
        usageDetails={"input": 10, **CACHE, "output": 25},
        metadata={"attributes": gen_ai(input_tokens=10)},
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_every_convention_includes_the_cache_and_reasoning_once(name):
    assert imported(CONVENTIONS[name]) == USAGE


def test_a_total_shows_that_a_small_cache_was_left_out():
    counts = gen_ai(input_tokens=940, cache_read_input_tokens=60, output_tokens=25)
    assert imported(otel(counts)) == Usage(940, 60, 25)
    assert imported(otel(counts | gen_ai(total_tokens=1025))) == Usage(1000, 60, 25)
