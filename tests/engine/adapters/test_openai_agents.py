import asyncio
import contextlib
import dataclasses
import json
import threading
from unittest.mock import Mock

import agents
import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    Computer,
    ComputerTool,
    FunctionTool,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    LocalShellTool,
    OpenAIResponsesModel,
    RunContextWrapper,
    Runner,
    ShellTool,
    SQLiteSession,
    ToolOutputImage,
    function_tool,
    input_guardrail,
)
from agents.editor import ApplyPatchResult
from agents.tracing import get_trace_provider, set_trace_provider
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from agents.tracing.provider import DefaultTraceProvider
from openai import AsyncOpenAI
from pydantic import BaseModel

import replay_engine
from replay_engine import agent, track_state
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.frameworks import adapter_of, async_openai, calls, found, tool_steps
from tests.support.model_answers import Say, render
from tests.support.model_server import ModelServer, Raw
from tests.support.versions import has, needs
from tests.support.wait import PATIENCE_S

# Older versions read the variable that turns it off only as they are imported.
agents.set_tracing_disabled(True)

LOOK_UP = calls(("get_order", {"order_id": "A7"}))


class Order(BaseModel):
    id: str
    total: int


class Handle:
    pass


@dataclasses.dataclass
class Cart:
    items: list[str]


class AsAtOpenAI(OpenAIResponsesModel):
    """Sends the random cache key that the SDK sends only to OpenAI's own host."""

    def _supports_default_prompt_cache_key(self):
        return True


def build(name="support", **options):
    return Agent(name=name, model=AsAtOpenAI("m", async_openai()), **options)


def asking(start, how="plain", **options):
    async def plain(question):
        return (await Runner.run(start, question, **options)).final_output

    def sync(question):
        return Runner.run_sync(start, question, **options).final_output

    async def streamed(question):
        async for event in Runner.run_streamed(start, question, **options).stream_events():
            yield event.type, getattr(getattr(event, "data", None), "delta", None)

    return agent(name="support")(locals()[how])


@pytest.fixture
def get_order(stage):
    @function_tool
    def get_order(context: RunContextWrapper, order_id: str):
        stage.ran.append(order_id)
        if order_id == "bad":
            raise KeyError(order_id)
        return Order(id=order_id, total=40)

    return get_order


class TestContract(AdapterContract):
    adapter = adapter_of("openai-agents")

    async def ask(self, base_url, instructions, tool, question):
        async with AsyncOpenAI(base_url=base_url, api_key="none") as client:
            model = agents.OpenAIChatCompletionsModel("m", client)
            start = Agent("a", instructions=instructions, model=model, tools=[function_tool(tool)])
            config = agents.RunConfig(tracing_disabled=True)
            return await Runner.run(start, question, run_config=config)


# The SDK's `run_sync` shuts down the generators of a loop that it goes on using.
@pytest.mark.filterwarnings("ignore:.*after loop.shutdown_asyncgens:ResourceWarning")
@pytest.mark.parametrize("how", ["plain", "sync", "streamed"])
def test_parallel_calls_failures_and_a_hand_off_replay(stage, get_order, how):
    orders = build("orders", tools=[get_order])
    support = asking(build(handoffs=[orders]), how)
    three = calls(*(("get_order", a) for a in ({"order_id": "A7"}, {"order_id": "bad"}, "{no")))
    run = stage.record([calls(("transfer_to_orders", {})), three, "Done."], support, "Where?")

    assert sorted((json.dumps(s.arguments), s.status) for s in tool_steps(run)) == [
        ('{"input": "{no"}', "failed"),
        ('{"order_id": "A7"}', "ok"),
        ('{"order_id": "bad"}', "failed"),
    ]
    assert "id='A7' total=40" in str(run.steps[-1].request["input"])
    if has("openai-agents>=0.14"):
        assert run.steps[0].request["prompt_cache_key"].startswith("agents-sdk:run:")
    stage.assert_identical(run, support)


def test_a_miss_is_found_although_the_sdk_turns_tool_errors_into_text(stage, get_order):
    run = stage.record([LOOK_UP, "Done."], asking(build(tools=[get_order])), "Where?")

    @function_tool(name_override="get_order")
    @replay_engine.tool(name="fetch_order")
    def renamed(order_id: str):
        stage.ran.append(order_id)

    result = stage.replay(run, asking(build(tools=[renamed])))

    assert ("tool_changed", "get_order", None) in found(result)


def test_each_kind_of_result_reaches_the_model_as_it_did(stage):
    @function_tool
    @replay_engine.tool(effect="read")
    async def photo():
        stage.ran.append("photo")
        return ToolOutputImage(image_url="data:image/png;base64,AAAA")

    @function_tool
    def open_case():
        return Handle()

    async def raw(context: RunContextWrapper, text: str):
        stage.ran.append(text)
        return {"seen": isinstance(context, RunContextWrapper)}

    by_hand = FunctionTool("by_hand", "", {"type": "object", "properties": {}}, raw)
    support = asking(build(tools=[photo, open_case, by_hand], output_type=Order))
    three = calls(("photo", {}), ("open_case", {}), ("by_hand", {}))
    run = stage.record([three, '{"id": "A7", "total": 4}'], support, "Show me")

    steps = {step.name: step for step in tool_steps(run)}
    assert (len(tool_steps(run)), steps["photo"].effect) == (3, "read")
    assert "Handle object at" in steps["open_case"].result
    assert steps["by_hand"].result == {"seen": True}
    stage.assert_identical(run, support)


def test_an_agent_as_a_tool_is_replayed_too(stage, get_order):
    def nesting(instructions):
        orders = build("orders", tools=[get_order], instructions=instructions)
        return asking(build(tools=[orders.as_tool("ask_orders", "Asks.")]))

    script = [calls(("ask_orders", {"input": "A7?"})), LOOK_UP, "Shipped.", "It shipped."]
    run = stage.record(script, nesting("Look it up."), "Where?")

    assert [step.agent for step in run.steps] == ["", "", "orders", "orders", "orders", ""]
    stage.assert_identical(run, nesting("Look it up."))
    changed = stage.replay(run, nesting("Guess."))
    assert (changed.divergences[0].type, changed.divergences[0].step) == ("request_changed", 3)


@pytest.mark.parametrize("tracked", [False, True], ids=["with no help", "tracked too"])
def test_what_a_tool_changes_in_the_context_comes_back(stage, tracked):
    @function_tool
    def add(context: RunContextWrapper[Cart], item: str) -> str:
        stage.ran.append(item)
        context.context.items.append(item)
        return "added"

    shopper = build(tools=[add], instructions=lambda context, _: f"Cart: {context.context.items}")

    @agent
    async def support(question):
        cart = Cart([])
        if tracked:
            track_state("cart", lambda: cart.items, lambda items: setattr(cart, "items", items))
        await Runner.run(shopper, question, context=cart)
        return cart

    run = stage.record([calls(("add", {"item": "cup"})), "Done."], support, "A cup")

    assert stage.assert_identical(run, support).candidate.output == {"items": ["cup"]}


def test_a_guardrail_that_trips_cancels_the_other_calls_again(stage):
    all_asked, never = threading.Barrier(3, timeout=PATIENCE_S), threading.Event()

    def answer(seen):
        all_asked.wait()
        return "block" if seen.json["instructions"] == "quick" else Raw([never])

    def guard(name):
        @input_guardrail(name=name)
        async def check(context, guarded, text):
            said = (await Runner.run(build(name, instructions=name), text)).final_output
            return GuardrailFunctionOutput(None, said == "block")

        return check

    start = build(instructions="main", input_guardrails=[guard("quick"), guard("slow")])

    @agent
    async def support(question):
        with contextlib.suppress(InputGuardrailTripwireTriggered):
            return (await Runner.run(start, question)).final_output
        return "refused"

    run = stage.record(answer, support, "Hi")
    never.set()

    assert (run.output, [step.status for step in run.steps].count("ok")) == ("refused", 1)
    stage.assert_identical(run, support)


@needs("openai-agents>=0.9")
def test_a_tool_that_timed_out_times_out_again(stage):
    @function_tool(timeout=0.05)
    async def slow() -> str:
        stage.ran.append("slow")
        await asyncio.Event().wait()

    support = asking(build(tools=[slow]))
    stage.assert_identical(stage.record([calls(("slow", {})), "Sorry."], support, "Go"), support)


def test_a_turn_replays_alone_and_adds_nothing_to_its_session(stage, get_order):
    session = SQLiteSession("c1", "history.db")
    support = asking(build(tools=[get_order]), session=session)
    runs = stage.record_turns([LOOK_UP, "Shipped.", "Bye."], support, "Where?", "Thanks")

    for run in reversed(runs):
        stage.assert_identical(run, support)
    assert len(asyncio.run(session.get_items())) == 6
    session.close()


def answering(*items):
    body = render(Say("x"), "/v1/responses", {"model": "m"}).body
    base = {"status": "completed"}
    numbered = [base | {"id": f"i{n}", "call_id": f"c{n}"} | item for n, item in enumerate(items)]
    return Raw(body | {"output": numbered})


def test_shell_patch_computer_and_custom_tools_do_not_act_in_a_replay(stage):
    def doing(result):
        return lambda *_, **__: stage.ran.append(result) or result

    abilities = dict.fromkeys(Computer.__abstractmethods__, doing("AAAA"))
    screen = type("Screen", (Computer,), abilities | {"dimensions": (8, 6), "environment": "mac"})()
    editor = Mock(create_file=doing(ApplyPatchResult(output="created")))
    tools = [
        ShellTool(executor=doing("listing")),
        ApplyPatchTool(editor=editor),
        ComputerTool(screen),
    ]
    custom = [{"type": "custom_tool_call", "name": "query", "input": "SELECT 1"}]
    if hasattr(agents, "CustomTool"):
        tools.append(agents.CustomTool("query", "Queries.", doing("3 rows")))
    else:
        custom.clear()
    acting = answering(
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {
            "type": "apply_patch_call",
            "operation": {"type": "create_file", "path": "a", "diff": "+"},
        },
        *custom,
        {
            "type": "computer_call",
            "action": {"type": "click", "x": 1, "y": 2, "button": "left"},
            "pending_safety_checks": [],
        },
    )
    support = asking(build(tools=tools))
    run = stage.record([acting, "Done."], support, "Act")

    steps = {step.name: step for step in tool_steps(run)}
    assert steps.keys() == {"shell", "apply_patch", "computer"} | {one["name"] for one in custom}
    assert (steps["shell"].arguments, steps["shell"].result) == ({"commands": ["ls"]}, "listing")
    assert len(stage.ran) == 4 + len(custom)
    stage.assert_identical(run, support)


def test_nor_does_a_local_shell_tool(stage):
    shell = LocalShellTool(executor=lambda _: stage.ran.append("ls") or "listing")
    action = {"type": "exec", "command": ["ls"], "env": {}}
    support = asking(build(tools=[shell]))
    acting = answering({"type": "local_shell_call", "action": action})
    run = stage.record([acting, "Done."], support, "Act")

    assert [(step.name, step.result) for step in tool_steps(run)] == [("local_shell", "listing")]
    stage.assert_identical(run, support)


def test_traces_are_no_step_and_a_replay_exports_none(stage, get_order):
    usual, provider = get_trace_provider(), DefaultTraceProvider()
    with ModelServer(lambda _: Raw({})) as collector:
        exporter = BackendSpanExporter("key", endpoint=collector.url + "/ingest", max_retries=1)
        provider.register_processor(processor := BatchTraceProcessor(exporter))
        provider.set_disabled(False)
        set_trace_provider(provider)
        start = build(tools=[get_order])

        @agent
        async def support(question):
            answer = await Runner.run(start, question)
            processor.force_flush()
            return answer.final_output

        try:
            run = stage.record([LOOK_UP, "Done."], support, "Where?")
            exported = len(collector.requests)
            stage.assert_identical(run, support)
        finally:
            provider.shutdown()
            exporter.close()
            set_trace_provider(usual)

    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert len(collector.requests) == exported > 0


def test_the_sdks_result_object_is_compared_by_its_answer(stage):
    def shouting(is_loud):
        @agent
        async def support(question):
            result = await Runner.run(build(), question)
            result.final_output = result.final_output.upper() if is_loud else result.final_output
            return result

        return support

    run = stage.record(["Hello."], shouting(False), "Hi")

    assert stage.assert_identical(run, shouting(False)).candidate.output == "Hello."
    assert found(stage.replay(run, shouting(True)))[0][0] == "output_changed"


def test_a_conversation_goes_on_from_the_candidates_own_session(stage):
    with contextlib.closing(SQLiteSession("c1", "history.db")) as session:
        support = asking(build(), session=session)
        runs = stage.record_turns(["Hello.", "Fine.", "Bye."], support, "Hi", "And you?", "Thanks")

        stage.assert_state_is_carried(runs, support)
        assert len(asyncio.run(session.get_items())) == 6
