import agent_framework
from agent_framework import Agent, HistoryProvider
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

from replay_engine import agent, tool
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.examples import check_example
from tests.support.frameworks import adapter_of, async_openai, calls, found, tool_steps

LOOK_UP = calls(("get_order", {"order_id": "A7"}))


def build(**options):
    return Agent(OpenAIChatCompletionClient("m", async_client=async_openai()), **options)


class TestContract(AdapterContract):
    adapter = adapter_of("agent-framework-core")

    async def ask(self, base_url, instructions, tool, question):
        client = OpenAIChatCompletionClient("m", base_url=base_url, api_key="none")
        return await Agent(client, instructions, tools=[tool]).run(question)


def test_the_example(stage, monkeypatch):
    script = [LOOK_UP, "Shipped.", "Monday."]
    runs = check_example("agent_framework_agent", script, stage, monkeypatch)
    assert [run.output for run in runs] == [["Shipped.", "A7"], ["Monday.", "A7"]]


def test_a_streamed_agent_with_a_sub_agent_and_a_method_for_a_tool_replays(stage):
    class Shop:
        @agent_framework.tool
        async def get_order(self, order_id: str) -> dict:
            stage.ran.append(order_id)
            return {"status": "shipped"}

    front = build(tools=[build(name="clerk", tools=[Shop().get_order]).as_tool()])

    @agent
    async def support(question):
        async for update in front.run(question, stream=True):
            yield update

    script = [calls(("clerk", {"task": "A7?"})), LOOK_UP, "Shipped.", "It shipped."]
    run = stage.record(script, support, "Where?")

    assert [(step.name, step.agent) for step in tool_steps(run)] == [
        ("clerk", ""),
        ("get_order", "clerk"),
    ]
    assert "".join(run.output) == "It shipped."
    stage.assert_identical(run, support)


def test_a_history_provider_is_read_from_the_recording_and_not_written(stage):
    kept = []

    class Remote(HistoryProvider):
        async def get_messages(self, session_id, **kwargs):
            stage.ran.append("read")
            return list(kept)

        async def save_messages(self, session_id, messages, **kwargs):
            kept.extend(messages)

    assistant = build(context_providers=[Remote("remote")])

    @agent
    async def support(question):
        return await assistant.run(question, session=assistant.create_session(session_id="c1"))

    runs = stage.record_turns(["Hello.", "Bye."], support, "Hi", "Thanks")

    stage.assert_state_is_carried(runs, support)
    for run in runs:
        stage.assert_identical(run, support)
    assert len(kept) == 4


def test_a_session_in_memory_is_carried_through_a_conversation(stage):
    assistant = build()
    session = assistant.create_session(session_id="c1")

    @agent
    async def support(question):
        return await assistant.run(question, session=session)

    runs = stage.record_turns(["Hello.", "Yes?", "Bye."], support, "Hi", "Say", "Thanks")

    stage.assert_state_is_carried(runs, support)


def test_a_conversation_that_the_provider_keeps_replays_from_any_turn(stage):
    assistant = Agent(OpenAIChatClient("m"))
    session = assistant.create_session()

    @agent
    async def support(question):
        return await assistant.run(question, session=session)

    runs = stage.record_turns(["Hello.", "Bye."], support, "Hi", "Thanks")

    assert runs[1].steps[-1].request["previous_response_id"] == "resp_1"
    for run in runs:
        stage.assert_identical(run, support)


def test_dropping_an_approval_is_a_divergence(stage):
    def asking(mode):
        @tool(effect="write")
        @agent_framework.tool(approval_mode=mode)
        def refund(amount: int) -> str:
            stage.ran.append(amount)

        async def support(question):
            assistant = build(tools=[refund])
            return await assistant.run(question, session=assistant.create_session())

        return agent(support)

    run = stage.record([calls(("refund", {"amount": 4}))], asking("always_require"), "Refund")

    assert run.output == {"awaits approval": ["refund"]}
    stage.assert_identical(run, asking("always_require"))
    assert ("tool_added", "refund", None) in found(stage.replay(run, asking("never_require")))
