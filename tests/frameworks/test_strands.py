import pytest
import strands
from strands import Agent, ToolContext
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager
from strands.tools.tools import PythonAgentTool
from strands.types.tools import AgentTool

from replay_engine import UsageError, agent, tool
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.examples import check_example, files_here
from tests.support.frameworks import adapter_of, calls, found, tool_steps

LOOK_UP = calls(("get_order", {"order_id": "A7"}))
SPEC = {
    "name": "get_order",
    "description": "Looks up.",
    "inputSchema": {"json": {"type": "object"}},
}


def build(**options):
    return Agent(OpenAIModel(model_id="m"), callback_handler=None, **options)


def asking(**options):
    return agent(name="support")(lambda question: build(**options)(question))


class TestContract(AdapterContract):
    adapter = adapter_of("strands-agents")

    def ask(self, base_url, instructions, tool, question):
        model = OpenAIModel(client_args={"base_url": base_url, "api_key": "none"}, model_id="m")
        tools = [strands.tool(tool)]
        return Agent(model, system_prompt=instructions, tools=tools, callback_handler=None)(
            question
        )


def test_the_example(stage, monkeypatch):
    runs = check_example("strands_agent", [LOOK_UP, "Shipped.", "Monday."], stage, monkeypatch)
    assert [run.output[1] for run in runs] == ["A7", "A7"]


def test_each_turn_of_one_agent_replays_alone_and_leaves_it_as_it_was(stage):
    @strands.tool(context=True)
    async def get_order(order_id: str, tool_context: ToolContext) -> dict:
        """Looks up."""
        stage.ran.append(order_id)
        tool_context.agent.state.set("order", order_id)
        return {"status": "shipped"}

    assistant = build(tools=[get_order])

    @agent
    async def support(question):
        return await assistant.invoke_async(question), assistant.state.get()

    runs = stage.record_turns([LOOK_UP, "Shipped.", "Bye."], support, "Where?", "Thanks")
    before = repr(assistant.messages)

    for run in runs:
        stage.assert_identical(run, support)
    assert (repr(assistant.messages), assistant.state.get()) == (before, {"order": "A7"})

    async def forgetful(question):
        assistant.messages.clear()
        return await support(question)

    assert stage.replay(runs[1], forgetful).verdict == "diverged"


def test_an_agent_that_is_built_on_demand_must_be_kept(stage):
    def chat(keeps):
        held = {}

        @agent
        def support(question):
            assistant = held.get("c1") or build()
            held.update({"c1": assistant} if keeps else {})
            return assistant(question)

        return support

    _, second = stage.record_turns(["Hello.", "Bye."], chat(keeps=True), "Hi", "Thanks")

    assert stage.assert_identical(second, chat(keeps=True)).untested == []
    assert "it would forget" in stage.replay(second, chat(keeps=False)).untested[0]


def managers():
    yield lambda name: FileSessionManager(name, storage_dir="sessions")
    if hasattr(strands.session, "SnapshotSessionManager"):
        from strands.storage import LocalFileStorage

        yield lambda name: strands.session.SnapshotSessionManager(
            name, storage=LocalFileStorage("sessions")
        )


@pytest.mark.parametrize("manager", list(managers()))
def test_a_session_is_read_from_the_recording_and_not_written(stage, manager):
    def of(customer):
        return agent(name="support")(lambda q: build(session_manager=manager(customer))(q))

    runs = stage.record_turns(["Hello.", "Bye."], of("c1"), "Hi", "Thanks")
    before = files_here()

    assert len(runs[1].steps[-1].prompt.messages) == 3
    for run in runs:
        assert stage.assert_identical(run, of("c1")).untested == []
    assert found(stage.replay(runs[1], of("c2")))[0][2] == "/session"
    assert files_here() == before


@pytest.mark.parametrize("kind", ["module", "generator", "class", "method"])
def test_no_kind_of_tool_runs(stage, kind):
    def result(use):
        stage.ran.append(use["input"])
        return {
            "toolUseId": use["toolUseId"],
            "status": "success",
            "content": [{"text": "shipped"}],
        }

    @strands.tool(name="get_order")
    async def generator(order_id: str):
        """Looks up."""
        stage.ran.append(order_id)
        yield "looking"
        yield "shipped"

    class Remote(AgentTool):
        tool_name, tool_spec, tool_type = "get_order", SPEC, "remote"

        async def stream(self, tool_use, invocation_state, **kwargs):
            yield result(tool_use)

    class Shop:
        @strands.tool
        def get_order(self, order_id: str) -> str:
            """Looks up."""
            stage.ran.append(order_id)
            return "shipped"

    module = PythonAgentTool("get_order", SPEC, lambda use, **_: result(use))
    tools = {
        "module": module,
        "generator": generator,
        "class": Remote(),
        "method": Shop().get_order,
    }
    support = asking(tools=[tools[kind]])
    run = stage.record([LOOK_UP, "Shipped."], support, "Where?")

    assert [step.arguments for step in tool_steps(run)] == [{"order_id": "A7"}]
    assert "shipped" in str(run.steps[-1].request)
    stage.assert_identical(run, support)


def test_our_decorator_may_stand_above_the_frameworks(stage):
    @tool(effect="read")
    @strands.tool
    def get_order(order_id: str) -> str:
        """Looks up."""
        stage.ran.append(order_id)
        return "shipped"

    run = stage.record([LOOK_UP, "Shipped."], asking(tools=[get_order]), "Where?")

    assert [step.effect for step in tool_steps(run)] == ["read"]
    stage.assert_identical(run, asking(tools=[get_order]))
    with pytest.raises(UsageError, match="below the framework's decorator of get_order"):
        tool(effect="read", live=True)(get_order)


def test_a_conversation_goes_on_from_the_candidates_own_messages(stage):
    assistant = build()
    support = agent(name="support")(lambda question: assistant(question))
    runs = stage.record_turns(["Hello.", "Fine.", "Bye."], support, "Hi", "And you?", "Thanks")

    stage.assert_state_is_carried(runs, support)
    assert len(assistant.messages) == 6
