import datetime as dt
from decimal import Decimal

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
)
from pydantic_ai.messages import ToolReturn
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

import replay_engine
from replay_engine import agent
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.frameworks import adapter_of, async_openai, calls, found, tool_steps
from tests.support.versions import needs

LOOK_UP = calls(("get_order", {"order_id": "A7"}))


class Order(BaseModel):
    id: str
    total: Decimal
    placed: dt.date = dt.date(2026, 1, 2)


class OtherOrder(WrapperToolset):
    async def call_tool(self, name, tool_args, ctx, tool):
        return await super().call_tool(name, tool_args | {"order_id": "B9"}, ctx, tool)


def build(**options):
    provider = OpenAIProvider(openai_client=async_openai())
    return Agent(OpenAIChatModel("m", provider=provider), **options)


def asking(assistant, how="plain"):
    async def plain(question):
        return (await assistant.run(question)).output

    def sync(question):
        return assistant.run_sync(question).output

    async def streamed(question):
        async with assistant.run_stream(question) as answer:
            async for text in answer.stream_text(delta=True, debounce_by=None):
                yield text

    return agent(name="support")(locals()[how])


@pytest.fixture
def get_order(stage):
    def get_order(context: RunContext, order_id: str, detail: bool = False):
        stage.ran.append(order_id)
        if order_id == "a7":
            raise ModelRetry("Use capitals.")
        if order_id == "bad":
            raise KeyError(order_id)
        return Order(id=order_id, total=Decimal("40.10"))

    return get_order


class TestContract(AdapterContract):
    adapter = adapter_of("pydantic-ai-slim")

    async def ask(self, base_url, instructions, tool, question):
        async with AsyncOpenAI(base_url=base_url, api_key="none") as client:
            model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
            return await Agent(model, instructions=instructions, tools=[tool]).run(question)


@pytest.mark.parametrize("how", ["plain", "sync", "streamed"])
def test_parallel_calls_with_invented_ids_and_a_retry_replay(stage, get_order, how):
    support = asking(build(tools=[get_order]), how)
    two = calls(("get_order", {"order_id": "a7"}, ""), ("get_order", {"order_id": "B9"}, ""))
    run = stage.record([two, LOOK_UP, "Done."], support, "Where?")

    assert sorted((s.arguments["order_id"], s.status) for s in tool_steps(run)) == [
        ("A7", "ok"),
        ("B9", "ok"),
        ("a7", "failed"),
    ]
    assert tool_steps(run)[-1].arguments == {"order_id": "A7", "detail": False}
    assert "pyd_ai_" in str(run.steps[-1].request)
    assert "Use capitals." in str(run.steps[-1].request)
    stage.assert_identical(run, support)


def test_a_tool_that_raises_fails_the_run_again(stage, get_order):
    support = asking(build(tools=[get_order]))
    run = stage.record([calls(("get_order", {"order_id": "bad"}))], support, "Where?")

    assert (run.status, run.error.type) == ("failed", "KeyError")
    stage.assert_identical(run, support)


def test_a_wrapping_toolset_is_agent_code_and_its_change_is_found(stage, get_order):
    tools = FunctionToolset([get_order])
    run = stage.record([LOOK_UP, "Done."], asking(build(toolsets=[tools])), "Where?")

    result = stage.replay(run, asking(build(toolsets=[OtherOrder(tools)])))

    assert found(result) == [("arguments_changed", "get_order", "/order_id")]


def test_rich_results_and_a_structured_output(stage):
    assistant = build(output_type=Order)

    @assistant.tool_plain
    @replay_engine.tool(effect="read")
    async def photo():
        stage.ran.append("photo")
        return ToolReturn("taken", content=[BinaryContent(b"\x89PNG", media_type="image/png")])

    @assistant.tool_plain
    def unnamed():
        return globals()["Order"](id="A7", total=1)

    script = [
        calls(("photo", {}), ("unnamed", {})),
        calls(("final_result", {"id": "A", "total": 4})),
    ]
    run = stage.record(script, asking(assistant), "Show me")

    assert sorted((s.name, s.effect) for s in tool_steps(run)) == [
        ("photo", "read"),
        ("unnamed", "write"),
    ]
    stage.assert_identical(run, asking(assistant))


def test_a_toolset_of_the_users_own_is_not_run(stage):
    class Remote(AbstractToolset):
        id = "remote"

        async def get_tools(self, ctx):
            anything = SchemaValidator(core_schema.any_schema())
            definition = ToolDefinition(name="get_order")
            tool = ToolsetTool(
                toolset=self, tool_def=definition, max_retries=1, args_validator=anything
            )
            return {"get_order": tool}

        async def call_tool(self, name, tool_args, ctx, tool):
            stage.ran.append(name)
            return "shipped"

    class Logged(Remote):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, tool_args, ctx, tool)

    support = asking(build(toolsets=[Logged()]))
    run = stage.record([LOOK_UP, "Done."], support, "Where?")

    assert [step.result for step in tool_steps(run)] == ["shipped"]
    stage.assert_identical(run, support)


@needs("pydantic-ai-slim>=2")
def test_a_tool_that_asks_for_approval_asks_again(stage):
    assistant = build(output_type=[str, DeferredToolRequests])

    @assistant.tool
    def refund(context: RunContext, amount: int) -> str:
        stage.ran.append(amount)
        if not context.tool_call_approved:
            raise ApprovalRequired({"amount": amount})
        return "paid"

    @agent
    async def support(question):
        paused = await assistant.run(question)
        approvals = paused.output.build_results(approve_all=True)
        history = paused.all_messages()
        done = await assistant.run(message_history=history, deferred_tool_results=approvals)
        return list(paused.output.metadata.values()), paused.output.approvals, done.output

    run = stage.record([calls(("refund", {"amount": 4}, "")), "Paid."], support, "Refund")

    assert run.output[0] == [{"amount": 4}]
    stage.assert_identical(run, support)


def test_a_delegate_behind_a_tool_is_replayed_too(stage, get_order):
    inner, outer = build(tools=[get_order]), build()

    @outer.tool
    @agent
    async def orders(context: RunContext, question: str) -> str:
        return (await inner.run(question, usage=context.usage)).output

    script = [calls(("orders", {"question": "A7?"})), LOOK_UP, "Shipped.", "It shipped."]
    run = stage.record(script, asking(outer), "Where?")

    assert [step.agent for step in run.steps] == ["", "", "orders", "orders", "orders", ""]
    assert len(stage.assert_identical(run, asking(outer)).candidate.steps) == 6


def test_what_a_tool_changes_in_the_dependencies_comes_back(stage):
    assistant = build(deps_type=dict)

    @assistant.tool
    def add(context: RunContext[dict], item: str) -> str:
        stage.ran.append(item)
        context.deps["items"].append(item)
        return "added"

    @agent
    async def support(question):
        await assistant.run(question, deps=(cart := {"items": []}))
        return cart

    run = stage.record([calls(("add", {"item": "cup"})), "Done."], support, "A cup")

    assert stage.assert_identical(run, support).candidate.output == {"items": ["cup"]}
