"""Tracks the graphs that a run invokes, to learn which classes its state can be rebuilt from."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from replay_engine.adapters.langgraph.commands import StateMessages
from replay_engine.adapters.patch import wrap
from replay_engine.adapters.tools import classes_named_by
from replay_engine.calls import Outcome
from replay_engine.capture.boundary import current_state
from replay_engine.capture.values.decode import restore
from replay_engine.clock import id_time_us, now_us
from replay_engine.stored import Stored

_OWN_CLASSES = {
    "langchain_core.documents.base": "Document",
    "langchain_core.messages.base": "BaseMessage TextAccessor",
    "langgraph.checkpoint.base": "CheckpointTuple",
    "langgraph.checkpoint.serde.types": "_DeltaSnapshot _Transcript _TranscriptRef",
    "langgraph.store.base": "Item",
    "langgraph.types": "Command Interrupt Overwrite Send",
}
_JUST_MADE_US = 10_000_000
_READERS = ("get_state", "get_state_history", "bulk_update_state")


class _Graphs(dict[int, Any]):
    """The compiled graphs that a run has invoked, by `id`."""


def patch(module: ModuleType) -> None:
    # Since 1.3, every method that reads a checkpoint calls this one.
    one = ["_resolve_checkpointer"] if hasattr(module.Pregel, "_resolve_checkpointer") else []
    for name in one or [f"{a}{name}" for name in _READERS for a in ("", "a")]:
        wrap(module.Pregel, name, _note)
    for name in ("stream", "astream"):
        wrap(module.Pregel, name, _note_run)


def is_graph(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("langgraph.pregel"), "Pregel", ()))


def functions_of(tool: Any) -> list[Any]:
    """The user's code behind a LangChain tool."""
    given = [getattr(tool, name, None) for name in ("func", "coroutine")]
    if type(tool)._run.__module__.startswith("langchain_core.") and any(given):
        return list(filter(None, given))
    methods = (type(tool)._run, type(tool)._arun)
    return [m for m in methods if not m.__module__.startswith("langchain_core.")] or [methods[0]]


def result_classes() -> list[Any]:
    """The frameworks' own classes, and those that the state of the run's graphs declares."""
    own = [
        getattr(sys.modules.get(module), name, None)
        for module, names in _OWN_CLASSES.items()
        for name in names.split()
    ]
    return [StateMessages, *own, *(hint for graph in _graphs() for hint in _declared(graph))]


def load_state(outcome: Outcome) -> Any:
    """Rebuilds a value read from storage. Any node or tool of the run may have built it."""
    code = [function for graph in _graphs() for function in _code(graph)]
    return restore(outcome.result or Stored(), [*result_classes(), *classes_named_by(code)])


def _note_run(method: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Notes the graph, and masks a `run_id` that was just made, as by LangSmith's `uuid7`.

    That draws in native code, which a replay cannot repeat. Any other id may mean something.
    """
    config = args[1] if len(args) > 1 else kwargs.get("config")
    run_id = str(config.get("run_id")) if isinstance(config, dict) else ""
    if (made_us := id_time_us(run_id)) and abs(now_us() - made_us) < _JUST_MADE_US:
        current_state().add_issued_id(run_id)
    return _note(method, graph, *args, **kwargs)


def _note(method: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    current_state().get(_Graphs)[id(graph)] = graph
    return method(graph, *args, **kwargs)


def _graphs() -> list[Any]:
    return list(current_state().get(_Graphs).values())


def _declared(graph: Any) -> Iterator[Any]:
    yield from getattr(getattr(graph, "builder", None), "schemas", ())
    for channel in graph.channels.values():
        yield getattr(channel, "typ", None)


def _code(graph: Any) -> Iterator[Any]:
    for node in graph.nodes.values():
        yield from (getattr(node.bound, name, None) for name in ("func", "afunc"))
        for tool in getattr(node.bound, "tools_by_name", {}).values():
            yield from functions_of(tool)
