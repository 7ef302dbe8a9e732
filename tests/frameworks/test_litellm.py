import asyncio

import litellm
import pytest

from replay_engine import agent


@pytest.mark.parametrize("how", ["sync", "async"])
def test_a_cached_answer_is_recorded_and_a_replay_leaves_the_cache_alone(stage, monkeypatch, how):
    def request(question):
        return {"model": "openai/m", "messages": [{"role": "user", "content": question}]}

    async def asynchronous(question):
        answer = await litellm.acompletion(**request(question))
        await asyncio.sleep(0.05)  # LiteLLM fills its cache in the background.
        return answer.choices[0].message.content

    def plain(question):
        return litellm.completion(**request(question)).choices[0].message.content

    support = agent(name="support")(asynchronous if how == "async" else plain)
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    runs = stage.record_turns(["Hello."], support, "Hi", "Hi")

    assert [(run.steps[0].provider, run.steps[0].text) for run in runs] == [
        ("openai-chat", "Hello."),
        ("local", "Hello."),
    ]
    stage.assert_identical(runs[0], support)
    monkeypatch.setattr(litellm, "cache", litellm.Cache())
    for run in runs:
        stage.assert_identical(run, support)
    assert not litellm.cache.cache.cache_dict
