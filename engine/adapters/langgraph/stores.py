"""Captures LangGraph's long-term store. A replay reads from the log, and writes to memory.

A write is a `live` step, so it never misses, and a diff still sees what was written.
"""

import datetime as dt
import re
import sys
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

from replay_engine.adapters.langgraph.graphs import load_state
from replay_engine.adapters.patch import wrap, wrap_subclasses
from replay_engine.adapters.storage import (
    StorageAccess,
    plan_access,
    state_of_store,
    state_step,
    value_step,
    within_storage,
)
from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.boundary import current_scope, current_state
from replay_engine.capture.invocation import ResultCodec
from replay_engine.capture.saved import note_saved
from replay_engine.capture.values.encode import store

_ItemKey: TypeAlias = tuple[tuple[str, ...], str]
_RANDOM_KEY = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[0-9a-f]{4}-?[0-9a-f]{12}")


def patch(module: ModuleType) -> None:
    wrap_subclasses(module.BaseStore, {"batch": _batch, "abatch": _abatch})


def patch_batching(module: ModuleType) -> None:
    """Bypasses the queue of batched stores, whose one background task serves all runs."""

    def directly(name: str, queueing: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(module.BaseStore, name)(*args, **kwargs)

    for name in ("aget", "asearch", "aput", "adelete", "alist_namespaces"):
        wrap(module.AsyncBatchedBaseStore, name, partial(directly, name))


def _batch(method: Any, storage: Any, /, ops: Iterable[Any]) -> Any:
    if within_storage.get():
        return method(storage, ops)
    results: dict[int, Any] = {}
    for group in _groups(ops):
        real = partial(method, storage, list(group.values()))
        results |= zip(
            group, plan_access(_plan, storage, [*group.values()]).make(real), strict=True
        )
    return [results[index] for index in sorted(results)]


async def _abatch(method: Any, storage: Any, /, ops: Iterable[Any]) -> Any:
    if within_storage.get():
        return await method(storage, ops)
    results: dict[int, Any] = {}
    for group in _groups(ops):
        real = partial(method, storage, list(group.values()))
        answers = await plan_access(_plan, storage, [*group.values()]).amake(real)
        results |= zip(group, answers, strict=True)
    return [results[index] for index in sorted(results)]


def _groups(ops: Iterable[Any]) -> list[dict[int, Any]]:
    """Splits a batch into each read alone and then all writes, the order that stores use."""
    numbered = dict(enumerate(ops))
    writes = {index: op for index, op in numbered.items() if isinstance(op, _base().PutOp)}
    reads = [{index: op} for index, op in numbered.items() if index not in writes]
    return [*reads, writes] if writes else reads


def _base() -> ModuleType:
    return sys.modules["langgraph.store.base"]


def _plan(storage: Any, ops: list[Any]) -> StorageAccess:
    # What the run has written, in order. Only a replay keeps the items.
    written: dict[_ItemKey, Any] = state_of_store(storage, dict)
    op = ops[0]
    if isinstance(op, _base().PutOp):
        return _put(storage, written, ops)
    arguments = {name: value for name, value in op._asdict().items() if name != "refresh_ttl"}
    if isinstance(op, _base().SearchOp):
        codec = ResultCodec(partial(_save_found, written), partial(_load_found, written, op))
        return StorageAccess(value_step("langgraph:store.search", arguments), codec)
    if not isinstance(op, _base().GetOp):
        return StorageAccess(value_step("langgraph:store.namespaces", arguments))
    if (key := (tuple(op.namespace), op.key)) in written:
        return StorageAccess(in_replay=lambda: [deepcopy(written[key])])
    step = replace(_get_step(op), repeatable=True)
    return StorageAccess(step, ResultCodec(load=load_state))


def _get_step(op: Any) -> ToolInvocation:
    return state_step("langgraph:store.get", {"namespace": op.namespace, "key": op.key})


def _put(storage: Any, written: dict[_ItemKey, Any], ops: list[Any]) -> StorageAccess:
    scope = current_scope()
    # A replay does not repeat what a tool writes, so reading that must stay a step.
    is_own = scope is None or scope.parent is None
    for op in ops:
        if is_own:
            written.setdefault((tuple(op.namespace), op.key), None)
        else:
            written.pop((tuple(op.namespace), op.key), None)

    note_saved("store", "values", [op.value for op in ops], append=True)

    def keep() -> list[None]:
        # An empty store of the same kind refuses what the real one would.
        memory = sys.modules.get("langgraph.store.memory")
        if memory and isinstance(storage, memory.InMemoryStore):
            memory.InMemoryStore().batch(ops)
        now = dt.datetime.now(dt.UTC)
        for op in ops if is_own else ():
            parts = {"namespace": op.namespace, "key": op.key, "created_at": now, "updated_at": now}
            item = None if op.value is None else _base().Item(value=deepcopy(op.value), **parts)
            written[tuple(op.namespace), op.key] = item
            current_state().leave_state(_get_step(op), partial(store, [item]))
        return [None] * len(ops)

    items = [{"namespace": op.namespace, "key": op.key, "value": op.value} for op in ops]
    step = value_step("langgraph:store.put", {"items": items}, live=True)
    # New memories usually get `uuid4()` for a key.
    if all(op.value is not None and _RANDOM_KEY.fullmatch(op.key) for op in ops):
        step = replace(step, name="langgraph:store.add", ignore=("items.key",))
    return StorageAccess(step, in_replay=keep)


def _save_found(written: dict[_ItemKey, Any], results: list[Any]) -> Outcome:
    """Stores search results. An item that the run wrote is stored as the number of that write."""
    turns = {key: turn for turn, key in enumerate(written)}
    found = [
        item if (turn := turns.get((item.namespace, item.key))) is None else [turn, item.score]
        for item in results[0]
    ]
    return Outcome(result=store({"found": found, "writes": len(turns)}))


def _load_found(written: dict[_ItemKey, Any], op: Any, outcome: Outcome) -> list[Any]:
    """Rebuilds search results, with the candidate's own writes in place of the recording's."""
    recorded, own = load_state(outcome), list(written.values())
    further: list[Any] = [[turn, None] for turn in range(recorded["writes"], len(own))]
    found = []
    for entry in (*recorded["found"], *further):
        if not isinstance(entry, list):
            if (entry.namespace, entry.key) not in written:
                found.append(entry)
        elif entry[0] < len(own) and _could_find(op, item := own[entry[0]]):
            times = (item.created_at, item.updated_at)
            value = deepcopy(item.value)
            found.append(_base().SearchItem(item.namespace, item.key, value, *times, entry[1]))
    return [found[: op.limit]]


def _could_find(op: Any, item: Any) -> bool:
    if item is None or item.namespace[: len(op.namespace_prefix)] != tuple(op.namespace_prefix):
        return False
    plain = {key: value for key, value in (op.filter or {}).items() if not isinstance(value, dict)}
    return all(item.value.get(key) == value for key, value in plain.items())
