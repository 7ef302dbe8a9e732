"""A LangGraph graph with a checkpointer, a store, a hand-off and an interrupt."""

from langchain.agents import create_agent
from langchain.messages import ToolMessage
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from witness import ran

from replay_engine import agent


@tool
def to_refunds(runtime: ToolRuntime) -> Command:
    """Hands over."""
    ran("to_refunds")
    done = ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)
    update = {"messages": [*runtime.state["messages"], done]}
    return Command(goto="refunds", update=update, graph=Command.PARENT)


@tool
def refund(order_id: str, amount: int) -> str:
    """Refunds an order, once a person approves."""
    ran("refund")
    return "refunded" if interrupt({"approve": amount}) == "yes" else "declined"


def count_visit(state: MessagesState) -> dict:
    seen = get_store().get(("customers",), "zoe")
    get_store().put(("customers",), "zoe", {"visits": seen.value["visits"] + 1 if seen else 1})
    return {}


graph = (
    StateGraph(MessagesState)
    .add_node(count_visit)
    .add_node("triage", create_agent("openai:stand-in-1", [to_refunds]))
    .add_node("refunds", create_agent("openai:stand-in-1", [refund]))
    .add_edge(START, "count_visit")
    .add_edge("count_visit", "triage")
    .compile(checkpointer=InMemorySaver(), store=InMemoryStore())
)


@agent(name="langgraph")
def support(text: str, resume: bool = False) -> dict:
    """Returns the ids that LangGraph made up for the messages, which differ in every replay."""
    given = Command(resume=text) if resume else {"messages": [("user", text)]}
    state = graph.invoke(given, {"configurable": {"thread_id": "zoe"}})
    return {
        "messages": [[message.id, message.text] for message in state["messages"]],
        "asks": [pause.value for pause in state.get("__interrupt__", ())],
    }


def record() -> None:
    support("I want my money back.")
    support("yes", resume=True)
    support("Thank you.")
