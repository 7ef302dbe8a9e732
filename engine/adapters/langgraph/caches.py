"""Captures LangGraph's node cache. A replay gets the recorded hits, and stores nothing in it."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from replay_engine.adapters.langgraph.graphs import load_state
from replay_engine.adapters.patch import wrap_subclasses
from replay_engine.adapters.storage import StorageAccess, skipped, storage_wrappers, value_step
from replay_engine.calls import Outcome
from replay_engine.capture.invocation import ResultCodec
from replay_engine.capture.values.encode import store


def patch(module: ModuleType) -> None:
    plans = {"get": _get, "set": skipped, "clear": skipped}
    wrap_subclasses(module.BaseCache, storage_wrappers(plans))


def _get(cache: Any, keys: Sequence[Any]) -> StorageAccess:
    if not keys:
        return StorageAccess(in_replay=dict)

    def save(hits: dict[Any, Any]) -> Outcome:
        return Outcome(result=store([[n, hits[key]] for n, key in enumerate(keys) if key in hits]))

    def load(outcome: Outcome) -> dict[Any, Any]:
        return {keys[position]: value for position, value in load_state(outcome)}

    # By node and not by key, which is a digest of the node's input with all its random ids.
    nodes = [namespace[-1] for namespace, _ in keys]
    return StorageAccess(value_step("langgraph:cache", {"nodes": nodes}), ResultCodec(save, load))
