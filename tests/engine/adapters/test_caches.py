"""LangChain's LLM cache. Those of DSPy and LiteLLM are tested in `tests/frameworks`."""

import pytest
from langchain_core.caches import InMemoryCache

from replay_engine import agent
from tests.support.frameworks import chat_openai


def asking(cache, is_async=False, prefix=""):
    model = chat_openai().model_copy(update={"cache": cache})

    async def aask(question):
        return (await model.ainvoke(prefix + question)).content

    return agent(name="ask")(aask if is_async else lambda q: model.invoke(prefix + q).content)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hit_is_recorded_and_a_replay_neither_reads_nor_fills_the_cache(stage, is_async):
    warm, cold = InMemoryCache(), InMemoryCache()
    miss, hit = stage.record_turns(["Hello."], asking(warm, is_async), "Hi", "Hi")

    assert [(step.provider, step.text) for step in (*miss.steps, *hit.steps)] == [
        ("openai-chat", "Hello."),
        ("local", "Hello."),
    ]
    for run in (miss, hit):
        for cache in (warm, cold):
            stage.assert_identical(run, asking(cache, is_async))
    assert cold._cache == {}
    changed = stage.replay(hit, asking(warm, is_async, "Well? "))
    assert changed.divergences[0].type == "request_changed"
