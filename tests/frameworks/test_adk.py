import pytest
from google.adk.agents import Agent, LoopAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool, FunctionTool, ToolContext, exit_loop
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from pydantic import BaseModel

from replay_engine import agent
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.examples import check_example
from tests.support.frameworks import adapter_of, calls, found, tool_steps

LOOK_UP = calls(("get_order", {"order_id": "A7"}))


class Cart(BaseModel):
    items: list[str]


def said(text):
    return types.Content(role="user", parts=[types.Part(text=text)])


def build(name="support", **options):
    return Agent(name=name, model=LiteLlm("openai/m"), **options)


def chat(root, sessions=None, user="u", state=None):
    sessions = sessions or InMemorySessionService()
    services = {"session_service": sessions, "artifact_service": InMemoryArtifactService()}
    runner = Runner(agent=root, app_name="shop", **services)

    @agent
    async def support(question):
        ids = {"user_id": user, "session_id": "s"}
        if await sessions.get_session(app_name="shop", **ids) is None:
            await sessions.create_session(app_name="shop", state=state, **ids)
        events = [event async for event in runner.run_async(new_message=said(question), **ids)]
        return events, (await sessions.get_session(app_name="shop", **ids)).state

    return support


class TestContract(AdapterContract):
    adapter = adapter_of("google-adk")

    async def ask(self, base_url, instructions, tool, question):
        model = LiteLlm("openai/m", api_base=base_url, api_key="none")
        runner = InMemoryRunner(
            Agent(name="a", model=model, instruction=instructions, tools=[tool])
        )
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
        turn = runner.run_async(user_id="u", session_id=session.id, new_message=said(question))
        return [event async for event in turn]


def test_the_example(stage, monkeypatch):
    _, second = check_example("adk_agent", [LOOK_UP, "Shipped.", "Monday."], stage, monkeypatch)
    assert "The latest order was A7" in second.steps[-1].prompt.system


def test_the_sync_runner_replays(stage):
    def get_order(order_id: str) -> dict:
        stage.ran.append(order_id)
        return {"status": "shipped"}

    runner = InMemoryRunner(build(tools=[get_order]), app_name="shop")
    stage.loop.run_until_complete(
        runner.session_service.create_session(app_name="shop", user_id="u", session_id="s")
    )

    @agent
    def support(question):
        yield from runner.run(user_id="u", session_id="s", new_message=said(question))

    run = stage.record([LOOK_UP, "Shipped."], support, "Where?")

    assert run.output[-1] == {"author": "support", "text": "Shipped."}
    stage.assert_identical(run, support)


def test_state_comes_back_and_the_session_is_not_written(stage):
    async def add(item: str, tool_context: ToolContext) -> dict:
        stage.ran.append(item)
        tool_context.state["cart"] = Cart(items=[item])
        tool_context.state["seen"].append(item)
        await tool_context.save_artifact("note", types.Part(text=item))
        return {"added": item}

    sessions = InMemorySessionService()
    support = chat(build(tools=[add], instruction="Cart: {cart?}"), sessions, state={"seen": []})
    script = [calls(("add", {"item": "cup"})), "Added.", "A cup."]
    runs = stage.record_turns(script, support, "A cup", "What do I have?")
    before = repr(sessions.sessions)

    assert "items=['cup']" in runs[1].steps[-1].prompt.system
    for run in runs:
        stage.assert_identical(run, support)
    assert repr(sessions.sessions) == before


def test_another_users_session_is_a_divergence(stage):
    run = stage.record(["Hello."], chat(build()), "Hi")
    assert found(stage.replay(run, chat(build(), user="v"))) == [
        ("arguments_changed", "adk:session", "/user")
    ]


def test_transfers_sub_agents_and_the_end_of_a_loop_replay(stage):
    def escalate(tool_context: ToolContext) -> dict:
        stage.ran.append("escalate")
        tool_context.actions.transfer_to_agent = "loop"
        return {"ok": True}

    loop = LoopAgent(name="loop", sub_agents=[build("checker", tools=[exit_loop])])
    billing = build("billing", tools=[escalate, AgentTool(build("expert"))])
    support = chat(build(sub_agents=[billing, loop]))
    script = [
        calls(("transfer_to_agent", {"agent_name": "billing"})),
        calls(("expert", {"request": "Is it due?"})),
        "It is.",
        calls(("escalate", {})),
        calls(("exit_loop", {})),
    ]
    run = stage.record(script, support, "Refund")

    assert [(step.name, step.call.live) for step in tool_steps(run)] == [
        ("transfer_to_agent", True),
        ("expert", True),
        ("escalate", False),
        ("exit_loop", True),
    ]
    stage.assert_identical(run, support)


def test_a_tool_of_the_users_own_class_is_not_run(stage):
    class Remote(BaseTool):
        def _get_declaration(self):
            return types.FunctionDeclaration(name=self.name, parameters=types.Schema(type="OBJECT"))

        async def run_async(self, *, args, tool_context):
            stage.ran.append(args)
            return {"status": "shipped"}

    support = chat(build(tools=[Remote(name="get_order", description="Looks up.")]))
    stage.assert_identical(stage.record([LOOK_UP, "Shipped."], support, "Where?"), support)


@pytest.mark.skipif(not hasattr(FunctionTool, "_invoke_callable"), reason="no confirmations yet")
def test_dropping_a_confirmation_is_a_divergence(stage):
    def refund(amount: int) -> dict:
        stage.ran.append(amount)
        return {"paid": amount}

    def confirming(required):
        return chat(build(tools=[FunctionTool(refund, require_confirmation=required)]))

    def model(seen):
        return "Wait." if len(stage.server.requests) > 1 else calls(("refund", {"amount": 4}))

    run = stage.record(model, confirming(True), "Refund")

    stage.assert_identical(run, confirming(True))
    assert ("tool_added", "refund", None) in found(stage.replay(run, confirming(False)))


def test_a_call_that_a_callback_answers_replays_and_is_not_warned_of(stage, caplog):
    def approve(order_id: str) -> dict:
        return {"approved": True}

    support = chat(build(tools=[approve], before_tool_callback=lambda **_: {"approved": False}))

    script = [calls(("approve", {"order_id": "A7"})), "No."]
    [run] = stage.record_turns(script, support, "Refund?")

    assert "no step records it" not in caplog.text
    stage.assert_identical(run, support)


def test_a_conversation_goes_on_from_the_candidates_own_session(stage):
    support = chat(build(), InMemorySessionService())
    runs = stage.record_turns(["Hello.", "Fine.", "Bye."], support, "Hi", "And you?", "Thanks")

    stage.assert_state_is_carried(runs, support)
