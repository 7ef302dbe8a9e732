import asyncio
import contextvars
import copy
import dataclasses
import operator
import sqlite3
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel

import replay_engine
from replay_engine import agent
from replay_engine.clock import new_id
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.frameworks import adapter_of, async_http, calls, chat_openai, found, tool_steps
from tests.support.recording import stored_bytes
from tests.support.versions import has, needs

if has("langchain>=1"):
    from langchain.agents import create_agent
else:
    from langgraph.prebuilt import create_react_agent as create_agent

THREAD = {"configurable": {"thread_id": "t1"}}
REFUND = calls(("refund", {"amount": 40}))


class Verdict(BaseModel):
    fine: bool


@dataclasses.dataclass
class Basket:
    items: list[str]


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def model():
    return chat_openai()


def chatting(graph, asynchronous=False, **options):
    """A turn is what the user says, or a dict with what to resume with."""

    def given(turn):
        return Command(**turn) if isinstance(turn, dict) else {"messages": [("user", turn)]}

    def chat(turn):
        return graph.invoke(given(turn), THREAD, **options)

    async def achat(turn):
        return await graph.ainvoke(given(turn), THREAD, **options)

    return agent(name="chat")(achat if asynchronous else chat)


def line(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def names(run):
    return [step.name for step in run.steps if step.kind == "value"]


@pytest.fixture
def refund(stage):
    @tool
    def refund(amount: int) -> str:
        """Pays back, if two people agree."""
        stage.ran.append(amount)
        return f"{interrupt({'refund': amount})} and {interrupt('Sure?')}"

    return refund


@pytest.mark.usefixtures("stage")
class TestContract(AdapterContract):
    adapter = adapter_of("langchain-core")

    def ask(self, base_url, instructions, function, question):
        chat = ChatOpenAI(model="m", base_url=base_url, http_async_client=async_http())
        graph = create_agent(chat, [tool(function)], checkpointer=InMemorySaver())
        return graph.invoke({"messages": [("system", instructions), ("user", question)]}, THREAD)


@pytest.mark.parametrize(
    ("asynchronous", "durability"), [(False, "async"), (False, "exit"), (True, "async")]
)
def test_each_turn_and_resume_replays_alone_and_writes_nothing(
    stage, refund, asynchronous, durability
):
    saver = InMemorySaver()
    graph = create_agent(model(), [refund], checkpointer=saver)
    chat = chatting(
        graph, asynchronous, **{"durability": durability} if has("langgraph>=0.6") else {}
    )
    turns = ("Hello", "Refund me", {"resume": "yes"}, {"resume": "sure"}, "Thanks")
    runs = stage.record_turns(["Hi.", REFUND, "Refunded.", "Bye."], chat, *turns)
    before = copy.deepcopy((saver.storage, saver.writes, saver.blobs))

    assert tool_steps(runs[3])[0].result == "yes and sure"
    assert [names(run).count("langgraph:checkpoint") for run in runs] == [1] * 5
    for run in reversed(runs):
        stage.assert_identical(run, chat)
    assert (saver.storage, saver.writes, saver.blobs) == before


def test_a_candidate_that_resumes_with_something_else_does_not_get_the_outcome(stage, refund):
    graph = create_agent(model(), [refund], checkpointer=InMemorySaver())
    turns = ("Refund me", {"resume": "yes"}, {"resume": "sure"})
    runs = stage.record_turns([REFUND, "Refunded."], chatting(graph), *turns)

    result = stage.replay(runs[2], lambda turn: chatting(graph)({"resume": "no"}))

    assert found(result) == [("arguments_changed", "langgraph:resume", "/with/1")]


@needs("langgraph>=0.6")
def test_one_run_may_pause_and_resume_by_id_and_look_at_its_history(stage, refund):
    connection = sqlite3.connect("state.db", check_same_thread=False)
    graph = create_agent(model(), [refund], checkpointer=SqliteSaver(connection))

    @agent
    def chat(text):
        graph.invoke({"messages": [("user", text)]}, THREAD)
        while pauses := graph.get_state(THREAD).interrupts:
            graph.invoke(Command(resume={pauses[0].id: "yes"}), THREAD)
        graph.update_state(THREAD, {"messages": [("ai", "Anything else?")]})
        history = [
            (s.next, len(s.values.get("messages", ()))) for s in graph.get_state_history(THREAD)
        ]
        return history, graph.get_state(THREAD).values

    runs = stage.record_turns(["Hi.", REFUND, "Refunded."], chat, "Hello", "Refund me")
    connection.close()

    stage.assert_identical(runs[0], chat)
    graph.checkpointer = InMemorySaver()
    stage.assert_identical(runs[1], chat)


@needs("langgraph>=0.6")
def test_parallel_subgraphs_resume_each_from_its_own_checkpoint(stage):
    @tool
    def price(item: str) -> int:
        """Prices."""
        stage.ran.append(item)
        return len(item)

    def look(state):
        return {"notes": [price.invoke(state["notes"][0])]}

    def ask(state):
        return {"notes": [interrupt(state["notes"][0])]}

    def spread(state):
        return [Send("each", {"notes": [item]}) for item in ("kettle", "cup")]

    graph = StateGraph(Notes).add_node("each", line(Notes, look, ask).compile())
    graph = graph.add_conditional_edges(START, spread).compile(InMemorySaver())

    @agent
    def chat(resuming):
        pauses = graph.get_state(THREAD).interrupts
        given = (
            Command(resume={p.id: p.value.upper() for p in pauses}) if resuming else {"notes": []}
        )
        notes = graph.invoke(given, THREAD)["notes"]
        return notes, [t.state.values for t in graph.get_state(THREAD, subgraphs=True).tasks]

    runs = stage.record_turns([], chat, False, True)

    assert runs[1].output[0] == ["kettle", 6, "KETTLE", "cup", 3, "CUP"]
    for run in runs:
        stage.assert_identical(run, chat)


def extend(notes, batches):
    return [*notes, *(note for batch in batches for note in batch)]


@needs("langgraph>=1.3")
@pytest.mark.parametrize("kind", ["delta", "transcript"])
def test_channels_that_are_rebuilt_from_older_checkpoints(stage, kind):
    from langgraph.channels.delta import DeltaChannel
    from langgraph.channels.transcript import TranscriptChannel

    channel = DeltaChannel(extend) if kind == "delta" else TranscriptChannel(list)

    def answer(state):
        return {"messages": [model().invoke(state["messages"])]}

    graph = StateGraph(TypedDict("State", {"messages": Annotated[list, channel]}))
    graph = graph.add_node("answer", answer).add_edge(START, "answer").compile(InMemorySaver())

    @agent
    def chat(text):
        for _ in range(2):
            graph.invoke({"messages": [{"role": "user", "content": text}]}, THREAD)
        return len(graph.get_state(THREAD).values["messages"])

    runs = stage.record_turns(["1", "2", "3", "4", "5", "6"], chat, "a", "b", "c")
    for run in runs:
        replay_engine.tag_run(run.id, conversation="c")
    stage.server.script = list("uvwxyz")

    changed = stage.ask_live(replay_engine.load_run(runs[2].id), chat, conversations=True)

    said = [message.text for message in changed.candidate.steps[-1].prompt.messages]
    assert ("".join(said), runs[2].output) == ("auavbwbxcyc", 12)
    for run in runs:
        stage.assert_identical(run, chat)


@needs("langchain>=1")
def test_state_is_rebuilt_from_classes_that_the_graph_names_without_its_serializer(
    stage, monkeypatch
):
    from langchain.agents.structured_output import ToolStrategy

    graph = create_agent(
        model(), [], response_format=ToolStrategy(Verdict), checkpointer=InMemorySaver()
    )
    judged = calls(("Verdict", {"fine": True}))
    runs = stage.record_turns([judged, judged], chatting(graph), "One", "Two")
    monkeypatch.delattr(JsonPlusSerializer, "loads_typed")

    stage.assert_identical(runs[1], chatting(graph))


def test_a_class_that_only_the_log_names_is_not_built(stage):
    def keep(state):
        return {"notes": [globals()["Basket"](["cup"])]}

    graph = line(Notes, keep).compile(InMemorySaver())
    chat = agent(lambda _: len(graph.invoke({"notes": []}, THREAD)["notes"]))

    result = stage.replay(stage.record_turns([], chat, 1, 2)[1], chat)

    assert result.verdict == "unjudged"
    assert "no annotation names the class Basket" in result.reason


def test_the_functional_api_keeps_finished_tasks_and_the_previous_value(stage):
    @task
    def draft(topic):
        return model().invoke(topic).content

    @entrypoint(checkpointer=InMemorySaver())
    def write(topic, *, previous=None):
        items = [draft(topic).result(), interrupt("Publish?")]
        return Basket([*(previous.items if previous else ()), *items])

    chat = agent(lambda turn: write.invoke(Command(resume="yes") if turn is None else turn, THREAD))
    runs = stage.record_turns(["Tea.", "Cups."], chat, "tea", None, "cups", None)

    assert runs[3].output == {"items": ["Tea.", "yes", "Cups.", "yes"]}
    for run in runs:
        stage.assert_identical(run, chat)


def test_a_secret_in_an_earlier_turn_is_redacted_in_the_checkpoint(stage):
    replay_engine.configure(redact={"patterns": [r"\b\d{16}\b"]})
    chat = chatting(create_agent(model(), [], checkpointer=InMemorySaver()))
    runs = stage.record_turns(["Noted.", "Yes."], chat, "Card 4111111111111111", "Got it?")

    assert "Card [redacted:" in str(runs[1].steps[0].result)
    assert b"4111111111111111" not in stored_bytes(runs[1])
    stage.assert_identical(runs[1], chat)


def test_a_replay_deletes_no_thread(stage):
    saver = InMemorySaver()
    graph = create_agent(model(), [], checkpointer=saver)

    @agent
    def chat(text):
        saver.delete_thread("t1")
        return len(graph.invoke({"messages": [("user", text)]}, THREAD)["messages"])

    runs = stage.record_turns(["Hi.", "Hi."], chat, "Hello", "Again")

    stage.assert_identical(runs[0], chat)
    assert graph.get_state(THREAD).values["messages"][0].content == "Again"


def test_a_run_that_read_another_writers_checkpoint_is_not_called_identical(stage):
    def count(state):
        return {"notes": [1]}

    graph = line(Notes, count).compile(InMemorySaver())
    others = [lambda: graph.invoke({"notes": []}, THREAD)]

    @agent
    def chat():
        graph.invoke({"notes": []}, THREAD)
        if others:
            contextvars.Context().run(others.pop())
        graph.get_state(THREAD)

    assert stage.replay(stage.record([], chat), chat).verdict == "diverged"


class Batched(AsyncBatchedBaseStore):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    async def abatch(self, ops):
        return await self.inner.abatch(ops)


def remembering(memories, prefix=""):
    async def remember(state):
        store = get_store()
        key = str(uuid.uuid4())
        await store.aput(("user",), key, {"text": prefix + state["messages"][-1].content})
        assert (await store.aget(("user",), key)).key == key
        known = [item.value["text"] for item in await store.asearch(("user",))]
        name = await store.aget(("profile",), "name")
        places = await store.alist_namespaces()
        return {"messages": await model().ainvoke(f"{known} {name.value} {places}")}

    @agent
    async def chat(text):
        graph = line(MessagesState, remember).compile(store=memories())
        return await graph.ainvoke({"messages": [("user", text)]})

    return chat


@pytest.mark.parametrize("kind", [lambda inner: inner, Batched], ids=["plain", "batched"])
def test_the_store_is_read_from_the_log_and_written_in_memory(stage, kind):
    real, empty = InMemoryStore(), InMemoryStore()
    real.put(("profile",), "name", {"is": "Ada"})
    runs = stage.record_turns(["1", "2"], remembering(lambda: kind(real)), "tea", "cups")

    assert "['tea', 'cups']" in runs[1].steps[-1].request["messages"][0]["content"]
    stage.assert_identical(runs[1], remembering(lambda: kind(empty)))
    changed = stage.replay(runs[1], remembering(lambda: kind(empty), "no "))
    assert found(changed)[0] == ("arguments_changed", "langgraph:store.add", "/items/0/value/text")
    assert "['tea', 'no cups']" in changed.candidate.steps[-1].request["messages"][0]["content"]
    assert empty.list_namespaces() == []


def test_what_a_tool_puts_in_the_store_is_there_for_the_agent_to_read(stage):
    @tool
    def save(name: str) -> str:
        """Saves."""
        stage.ran.append(name)
        get_store().put(("profile",), "name", {"is": name})
        return "saved"

    memories = InMemoryStore()
    graph = create_agent(model(), [save], store=memories)

    @agent
    def chat(text):
        graph.invoke({"messages": [("user", text)]})
        return memories.get(("profile",), "name").value

    run = stage.record([calls(("save", {"name": "Ada"})), "Done."], chat, "I am Ada")
    memories.delete(("profile",), "name")

    stage.assert_identical(run, chat)


def test_a_cached_node_is_a_hit_only_where_it_was_one(stage):
    def think(state):
        return {"notes": [model().invoke("Think").content]}

    graph = StateGraph(Notes).add_node(think, cache_policy=CachePolicy()).add_edge(START, "think")
    graph = graph.compile(cache=InMemoryCache())
    chat = agent(lambda _: asyncio.run(graph.ainvoke({"notes": []})))
    first, second = stage.record_turns(["Thought."], chat, 1, 2)

    stage.assert_identical(first, chat)
    graph.clear_cache()
    stage.assert_identical(second, chat)


def test_a_sub_agent_that_pauses_resumes_in_a_later_turn(stage, refund):
    inner = create_agent(model(), [refund])

    @tool
    @agent
    def billing(question: str) -> str:
        """Asks about money."""
        return inner.invoke({"messages": question})["messages"][-1].content

    chat = chatting(create_agent(model(), [billing], checkpointer=InMemorySaver()))
    script = [calls(("billing", {"question": "Refund"})), REFUND, "Paid.", "Refunded."]
    runs = stage.record_turns(script, chat, "Refund me", {"resume": "yes"}, {"resume": "sure"})

    assert (tool_steps(runs[2])[1].agent, tool_steps(runs[2])[1].result) == (
        "billing",
        "yes and sure",
    )
    for run in runs:
        stage.assert_identical(run, chat)


@pytest.mark.parametrize("is_nested", [False, True], ids=["plain", "subgraph"])
def test_a_run_from_a_chosen_checkpoint_takes_langgraphs_own_config(stage, is_nested):
    def first(state):
        return {"notes": ["first"]}

    def second(state):
        return {"notes": [model().invoke(str(state)).content]}

    builder = line(Notes, first, second)
    if is_nested:
        builder = StateGraph(Notes).add_node("inner", builder.compile()).add_edge(START, "inner")
    graph = builder.compile(InMemorySaver())
    stage.server.script = ["Once."]
    graph.invoke({"notes": []}, THREAD)
    space = max(
        saved.config["configurable"]["checkpoint_ns"] for saved in graph.checkpointer.list(THREAD)
    )
    history = graph.get_state_history({"configurable": {"thread_id": "t1", "checkpoint_ns": space}})
    [config] = (state.config for state in history if state.next == ("second",))
    again = agent(lambda config: graph.invoke(None, config)["notes"])
    run = stage.record(["Twice."], again, config)

    graph.checkpointer = InMemorySaver()
    stage.assert_identical(run, again)


def test_a_second_read_of_an_unchanged_key_gets_the_recorded_value(stage):
    def reading(times, memories):
        def read(state):
            return {"notes": [get_store().get(("p",), "k").value for _ in range(times)]}

        graph = line(Notes, read).compile(store=memories)
        return agent(lambda: graph.invoke({"notes": []})["notes"][-1])

    (full := InMemoryStore()).put(("p",), "k", {"v": "learned"})
    run = stage.record([], reading(1, full))

    result = stage.replay(run, reading(2, InMemoryStore()), compare="effects")

    assert (found(result), result.candidate.output) == ([], {"v": "learned"})


def test_the_ids_of_a_live_model_in_the_returned_state_do_not_count(stage):
    def prompted(prompt):
        graph = create_agent(model(), [])
        return agent(lambda: graph.invoke({"messages": [("system", prompt)]})["messages"][1:])

    run = stage.record(["Hello."], prompted("Be kind."))
    stage.server.script = ["Hello."]

    assert replay_engine.replay_run(run, prompted("Be very kind."), "live").verdict == "equivalent"


def test_the_id_of_a_trace_does_not_count(stage):
    graph = create_agent(model(), [])

    @agent
    def traced():
        run_id = uuid.UUID(new_id())
        graph.invoke({"messages": [("user", "Hi")]}, {"run_id": run_id})
        return f"See trace {run_id}."

    assert replay_engine.replay_run(stage.record(["Hello."], traced), traced).verdict == "identical"


@pytest.mark.parametrize("version", [4, 7])
def test_an_id_that_means_something_counts_though_it_names_a_trace(stage, version):
    graph = create_agent(model(), [])
    orders = [f"01890a5d-ac96-{version}74b-bcce-b302099a805{n}" for n in range(2)]
    list_orders = replay_engine.tool(name="list_orders")(lambda: orders)
    cancel = replay_engine.tool(name="cancel")(lambda order: "cancelled")

    def cancelling(which):
        def support():
            order = list_orders()[which]
            graph.invoke({"messages": [("user", "Hi")]}, {"run_id": uuid.UUID(order)})
            return cancel(order)

        return agent(support)

    run = stage.record(["Hello."], cancelling(0))

    assert replay_engine.replay_run(run, cancelling(1)).verdict == "diverged"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_conversation_goes_on_from_the_candidates_own_checkpoints(stage, asynchronous):
    support = chatting(create_agent(model(), [], checkpointer=InMemorySaver()), asynchronous)
    runs = stage.record_turns(["Hello.", "Fine.", "Bye."], support, "Hi", "And you?", "Thanks")

    stage.assert_state_is_carried(runs, support)


def test_a_conversation_resumes_the_candidates_own_interrupts(stage, refund):
    support = chatting(create_agent(model(), [refund], checkpointer=InMemorySaver()))
    turns = ("Refund me", {"resume": "yes"}, {"resume": "sure"})
    runs = stage.record_turns([REFUND, "Refunded."], support, *turns)
    for run in runs:
        replay_engine.tag_run(run.id, conversation="c")

    result = stage.replay(replay_engine.load_run(runs[-1].id), support, conversations=True)

    assert (result.verdict, result.candidate.steps[0].source) == ("identical", "executed")


def test_a_checkpointer_that_each_turn_builds_afresh_carries_nothing(stage):
    @agent(name="chat")
    def support(turn):
        graph = create_agent(model(), [], checkpointer=InMemorySaver())
        return graph.invoke({"messages": [("user", turn)]}, THREAD)

    runs = stage.record_turns(["Hello.", "Bye."], support, "Hi", "Thanks")
    for run in runs:
        replay_engine.tag_run(run.id, conversation="c")

    result = stage.replay(replay_engine.load_run(runs[-1].id), support, conversations=True)

    assert result.verdict == "identical"
