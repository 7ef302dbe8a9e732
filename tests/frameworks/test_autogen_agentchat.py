"""AutoGen has no adapter. Its tools need `@tool`, and it runs them in tasks of their own."""

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

from replay_engine import agent, tool
from tests.support.frameworks import calls, found

REFUND = calls(("reimburse", {"amount": 10}))

pay = tool(name="pay")(lambda amount: "paid")


def clerk(pay):
    def reimburse(amount: int) -> str:
        """Refunds."""
        return pay(amount)

    @agent
    async def support(question):
        model = OpenAIChatCompletionClient(model="gpt-4.1")
        result = await AssistantAgent("clerk", model, tools=[reimburse]).run(task=question)
        return result.messages[-1].content

    return support


def test_a_miss_in_a_tool_ends_the_attempt(stage):
    run = stage.record([REFUND], clerk(pay), "Refund me")
    stage.assert_identical(run, clerk(pay))

    result = stage.replay(run, clerk(lambda amount: pay(amount * 100)), timeout=60)

    assert found(result) == [("arguments_changed", "pay", "/amount")]
    assert result.candidate.stop.kind == "miss"


def test_an_undecorated_tool_never_pays_again(stage):
    support = clerk(stage.ran.append)
    run = stage.record([REFUND], support, "Refund me")
    stage.server.script = [calls(("reimburse", {"amount": 9999}))]

    live = stage.ask_live(run, support)

    assert (live.verdict, stage.ran) == ("diverged", [10])
    assert stage.replay(run, support).verdict == "unjudged"
