"""A tool acts on more than its arguments, and a turn leaves more behind than its output."""

import asyncio
import time
import uuid
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import agents
import pydantic
import pydantic_ai
import pytest
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import InjectedToolArg
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from pydantic_ai.models.test import TestModel as ScriptedModel

from replay_engine import agent, configure, model, replay_run, tool, track_state
from tests.support.model_server import Say
from tests.support.recording import record, stored_bytes


def verdicts(make, good, bad, **options):
    """The reasons given for the unchanged agent and for the changed one."""
    run = record(agent(name="a")(lambda: make(good)))
    results = [replay_run(run, lambda v=v: make(v), **options) for v in (good, bad)]
    assert (results[0].verdict, results[0].reason) == ("identical", None)
    return results[1].verdict, results[1].reason


@langchain_tool
def close_account(config: RunnableConfig) -> str:
    """Closes it."""
    return config["configurable"]["account"]


@langchain_tool
def close_ambient() -> str:
    """Closes it."""
    return ensure_config().get("configurable", {}).get("account")


@langchain_tool
def close_injected(account: Annotated[str, InjectedToolArg]) -> str:
    """Closes it."""
    return account


@tool
def close_plain(config: RunnableConfig):
    return config["configurable"]["account"]


def config_of(account):
    volatile = {"thread_id": uuid.uuid4().hex, "began": time.perf_counter(), "pool": object()}
    return {"configurable": {"account": account, **volatile}}


@pytest.mark.parametrize("compare", ["exact", "decisions", "effects"])
@pytest.mark.parametrize(
    "call",
    [
        lambda account: close_account.invoke({}, config_of(account)),
        lambda account: close_ambient.invoke({}, config_of(account)),
        lambda account: close_injected.invoke({"account": account}),
        lambda account: close_plain(config_of(account)),
    ],
)
def test_another_account_in_what_is_injected_diverges(call, compare):
    verdict, reason = verdicts(call, "alice", "bob", compare=compare)
    assert verdict == "diverged"
    assert reason.endswith('account "alice" → "bob" at step 1')


@dataclass
class Deps:
    account: str
    api_key: str = "sk-0123456789012345678901234"
    dsn: str = "postgres://me:hunter22@db/orders"
    request: str = field(default_factory=lambda: str(uuid.uuid4()))
    seen: list = field(default_factory=list)


def pay(ctx: pydantic_ai.RunContext[Deps]) -> str:
    ctx.deps.seen.append("paid")
    return str(len(vars(ctx.deps)))


def pay_again(ctx: pydantic_ai.RunContext[Deps]) -> str:
    return str(len(ctx.deps.seen))


def run_pydantic_ai(deps):
    tools = [pydantic_ai.Tool(function, sequential=True) for function in (pay, pay_again)]
    return asyncio.run(
        pydantic_ai.Agent(ScriptedModel(), tools=tools).run("Pay.", deps=deps)
    ).output


def test_a_context_is_compared_without_its_ids_or_what_tools_did_to_it():
    shared = []
    run_pydantic_ai(Deps("alice"))
    record(agent(lambda: run_pydantic_ai(Deps("alice", seen=shared))))
    assert verdicts(lambda account: run_pydantic_ai(Deps(account)), "alice", "bob") == (
        "diverged",
        'pay.deps.account "alice" → "bob" at step 1',
    )
    run = record(agent(lambda: run_pydantic_ai(Deps("alice", seen=shared))))
    assert replay_run(run, lambda: run_pydantic_ai(Deps("alice"))).verdict == "identical"


def test_no_credential_of_a_context_is_stored_and_redaction_applies():
    configure(redact={"paths": ["account"]})
    stored = stored_bytes(record(agent(lambda: run_pydantic_ai(Deps("alice-in-chains")))))
    assert b"deps" in stored
    assert [word for word in (b"sk-0123", b"hunter22", b"alice-in") if word in stored] == []


@pytest.mark.parametrize("options", [{"omit": "config"}, {"ignore": "configurable.account"}])
def test_omit_and_ignore_apply_to_a_context(options):
    @tool(**options)
    def close(config: RunnableConfig):
        return len(config["configurable"]["account"])

    assert verdicts(lambda name: close(config_of(name)), "alice", "bob")[0] == "identical"


def test_the_agents_sdk_s_context_and_session_are_compared(model_server):
    @agents.function_tool
    def cancel(ctx: agents.RunContextWrapper[Deps]) -> str:
        return ctx.context.account and "cancelled"

    async def turn(account, remember=True):
        from openai import AsyncOpenAI

        async with AsyncOpenAI() as client:
            desk = agents.Agent(
                "desk", model=agents.OpenAIResponsesModel("m", client), tools=[cancel]
            )
            session, config = agents.SQLiteSession("s"), agents.RunConfig(tracing_disabled=True)
            if not remember:
                session.add_items = lambda items: asyncio.sleep(0)
            await agents.Runner.run(
                desk, "Hi", context=Deps(account), session=session, run_config=config
            )
            session.close()

    model_server.script = [Say(calls=[("cancel", {})]), "Done."] * 2
    assert verdicts(lambda a: asyncio.run(turn(a)), "alice", "bob")[0] == "diverged"
    verdict, reason = verdicts(lambda r: asyncio.run(turn("alice", r)), True, False)
    assert (verdict, reason.split()[0]) == ("diverged", "saved.session")


def test_tracked_state_is_compared_before_the_log_overwrites_it():
    @tool(omit="ctx")
    def cancel(ctx):
        ctx["cancelled"] = True

    def turn(flight):
        ctx = {"flight": None}
        track_state("ctx", lambda: ctx, ctx.update)
        ctx |= {"flight": flight, "at": time.time()}
        cancel(ctx)

    assert verdicts(turn, "F1", "F2")[1] == 'cancel.tracked.ctx.flight "F1" → "F2" at step 2'


def test_large_state_is_stored_as_a_digest_and_still_compared():
    def turn(letter):
        state = {"document": "short"}
        track_state("state", lambda: state, state.update)
        state["document"] = letter * 100_000
        send(1)

    assert len(record(agent(lambda: turn("a"))).ended.details) < 5000
    assert verdicts(turn, "a", "b")[1].startswith("too large: tracked.state.document differs")


class Money(float):
    def __new__(cls, amount, currency):
        self = super().__new__(cls, amount)
        self.currency = currency
        return self


class Batch(list):
    def __init__(self, dry_run):
        self.dry_run = dry_run


class Refund(pydantic.BaseModel):
    _account: object = ""


def refund_to(account):
    refund = Refund()
    refund._account = account
    return refund


@tool
def send(what):
    return "ok"


@pytest.mark.parametrize("make", [lambda value: Money(5, value), Batch, refund_to])
def test_hidden_attributes_of_an_argument_are_compared(make):
    verdict, reason = verdicts(lambda value: send(make(value)), "USD", "JPY")
    assert (verdict, reason.split(".")[:3]) == ("diverged", ["send", "attributes", "what"])


def test_an_argument_that_cannot_be_stored_whole_is_unjudged():
    candidate = agent(lambda: send(refund_to(object())))
    assert replay_run(record(candidate), candidate).reason.startswith("a value could not be stored")


def test_the_order_of_integer_keys_means_nothing():
    assert verdicts(send, {2: (1,), 1: "a"}, {1: "a", 2: (1,)})[0] == "identical"


def test_two_tools_of_one_name_are_told_apart():
    class Archive:
        name = "archive"

        @tool
        def forward(self, order):
            return "ok"

    class Delete(Archive):
        name = "delete"

    class Orders:
        @tool
        def drop(self, key):
            return "ok"

    class Customers:
        @tool
        def drop(self, key):
            return "ok"

    assert verdicts(lambda kind: kind().forward(1), Archive, Delete)[0] == "diverged"
    assert verdicts(lambda kind: kind().drop(1), Orders, Customers)[0] == "diverged"


@model
def reply(messages):
    return f"I have seen {len(messages)} messages"


@pytest.mark.parametrize("compare", ["exact", "decisions"])
def test_a_turn_that_forgets_diverges(compare):
    def turn(forget):
        @entrypoint(checkpointer=InMemorySaver())
        def chat(text, *, previous=None):
            history = [*(previous or []), {"role": "user", "content": text}]
            history.append({"role": "assistant", "content": reply(history), "id": uuid.uuid4().hex})
            return entrypoint.final(value=history[-1]["content"], save=history[: 2 - forget])

        return chat.invoke("Hi", {"configurable": {"thread_id": "t"}})

    reason = verdicts(turn, False, True, compare=compare)[1]
    assert reason == "saved.checkpoint.previous.length 2 → 1"


class State(TypedDict):
    value: object


def keeping(value):
    def keep(state, store: BaseStore):
        reply([])
        if value:
            store.put(("prefs",), "tone", value)

    graph = StateGraph(State).add_node(keep).add_edge(START, "keep")
    graph.compile(store=InMemoryStore()).invoke({"value": 1})


def test_a_memory_that_is_no_longer_stored_counts():
    assert verdicts(keeping, {"tone": "brief"}, None, compare="decisions")[0] == "diverged"


def test_a_replay_s_store_refuses_what_the_real_one_does():
    run = record(candidate := agent(lambda: keeping("not a dictionary")))
    assert (run.status, replay_run(run, candidate).verdict) == ("failed", "identical")
