import asyncio
import contextvars
import copy
import dataclasses
import operator
import sqlite3
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langgraph.cache.memory import InMemoryCache
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel

import replay_engine
from replay_engine import agent
from tests.support.frameworks import calls, chat_openai, found, tool_steps
from tests.support.recording import stored_bytes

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


@pytest.mark.parametrize(
    ("asynchronous", "durability"), [(False, "async"), (False, "exit"), (True, "async")]
)
def test_each_turn_and_resume_replays_alone_and_writes_nothing(
    stage, refund, asynchronous, durability
):
    saver = InMemorySaver()
    graph = create_agent(model(), [refund], checkpointer=saver)
    chat = chatting(graph, asynchronous, durability=durability)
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


@pytest.mark.parametrize(
    "channel", [DeltaChannel(extend), TranscriptChannel(list)], ids=["delta", "transcript"]
)
def test_channels_that_are_rebuilt_from_older_checkpoints(stage, channel):
    def answer(state):
        return {"messages": [model().invoke(state["messages"])]}

    graph = StateGraph(TypedDict("State", {"messages": Annotated[list, channel]}))
    graph = graph.add_node("answer", answer).add_edge(START, "answer").compile(InMemorySaver())

    @agent
    def chat(text):
        for _ in range(2):
            graph.invoke({"messages": [{"role": "user", "content": text}]}, THREAD)
        return len(graph.get_state(THREAD).values["messages"])

    runs = stage.record_turns(["1", "2", "3", "4"], chat, "a", "b")

    assert runs[1].output == 8
    for run in runs:
        stage.assert_identical(run, chat)


def test_state_is_rebuilt_from_classes_that_the_graph_names_without_its_serializer(
    stage, monkeypatch
):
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
        return model().invoke(topic).text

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
    assert graph.get_state(THREAD).values["messages"][0].text == "Again"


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
    async def remember(state, runtime):
        key = str(uuid.uuid4())
        await runtime.store.aput(("user",), key, {"text": prefix + state["messages"][-1].text})
        assert (await runtime.store.aget(("user",), key)).key == key
        known = [item.value["text"] for item in await runtime.store.asearch(("user",))]
        name = await runtime.store.aget(("profile",), "name")
        places = await runtime.store.alist_namespaces()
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
    def save(name: str, runtime: ToolRuntime) -> str:
        """Saves."""
        stage.ran.append(name)
        runtime.store.put(("profile",), "name", {"is": name})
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
        return {"notes": [model().invoke("Think").text]}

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
        return inner.invoke({"messages": question})["messages"][-1].text

    chat = chatting(create_agent(model(), [billing], checkpointer=InMemorySaver()))
    script = [calls(("billing", {"question": "Refund"})), REFUND, "Paid.", "Refunded."]
    runs = stage.record_turns(script, chat, "Refund me", {"resume": "yes"}, {"resume": "sure"})

    assert (tool_steps(runs[2])[1].agent, tool_steps(runs[2])[1].result) == (
        "billing",
        "yes and sure",
    )
    for run in runs:
        stage.assert_identical(run, chat)
