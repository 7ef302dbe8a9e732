"""Checkpointers. What a run finds there is a step; what it saves and reads back is not.

A recording uses the real checkpointer for everything. A replay starts from the recorded reads
and goes on in a `Copy`. Checkpoints are stored as JSON like any other value, never in LangGraph's
own serialised form, which redaction cannot read and which names classes to import.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from replay_engine.adapters.langgraph.graphs import load_state
from replay_engine.adapters.langgraph.memory import Address, Config, Copy, id_of
from replay_engine.adapters.patch import wrap_everywhere
from replay_engine.adapters.storage import (
    AccessPlanner,
    StorageAccess,
    for_this_run,
    intercepting,
    planned,
    skipped,
    value_step,
    within_storage,
)
from replay_engine.calls import Outcome
from replay_engine.capture.boundary import current_state
from replay_engine.capture.invocation import ResultCodec, invoke
from replay_engine.capture.values.encode import store

_STATE: ResultCodec[Any] = ResultCodec(load=load_state)
_ORIGINAL = "_replay_engine_original"


@dataclass(slots=True)
class _Known:
    """What a run has read from one checkpointer, and written to it."""

    copy: Copy = field(default_factory=Copy)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    current: set[tuple[str, str]] = field(default_factory=set)
    """The threads and namespaces whose latest checkpoint is known."""
    changed: set[tuple[str, str]] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    histories: set[tuple[str | None, str]] = field(default_factory=set)
    transcripts: set[str] = field(default_factory=set)

    def covers(self, config: Config) -> bool:
        at = Address.of(config)
        if at.thread in self.deleted or at.id in self.read or at.id in self.written:
            return True
        return at.id is None and (at.place in self.current or self.is_new_task(config))

    def is_new_task(self, config: Config) -> bool:
        """A subgraph's namespace holds a task id, which derives from its parent's checkpoint.

        If this run made that checkpoint, the id is random and nothing older lies under it.
        """
        at = Address.of(config)
        if ":" not in at.namespace:
            return False
        if parents := config["configurable"].get("checkpoint_map"):
            return not self.read.issuperset(parents.values())
        return (at.thread, "") in self.changed


def patch(module: ModuleType) -> None:
    plans: dict[str, AccessPlanner] = {
        "get_tuple": _get,
        "get_delta_channel_history": _history,
        "get_transcript": _transcript,
        "put": _put,
        "put_writes": _put_writes,
        "delete_thread": _delete,
        **dict.fromkeys(("copy_thread", "delete_for_runs", "prune"), skipped),
    }
    arounds = intercepting(plans) | {"list": _list, "alist": _alist, "with_allowlist": _clone}
    wrap_everywhere(module.BaseCheckpointSaver, arounds)


def _known(saver: Any) -> _Known:
    return for_this_run(getattr(saver, _ORIGINAL, saver), _Known)


def _clone(method: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    clone = method(saver, *args, **kwargs)
    if clone is not saver:
        setattr(clone, _ORIGINAL, getattr(saver, _ORIGINAL, saver))
    return clone


def _arguments(at: Address) -> dict[str, Any]:
    return {"thread": at.thread, "namespace": at.namespace or None, "checkpoint": at.id}


def _get(saver: Any, config: Config) -> StorageAccess:
    known, at = _known(saver), Address.of(config)
    step = value_step("langgraph:checkpoint", _arguments(at))

    def keep(saved: Any) -> None:
        if at.id is None:
            known.current.add(at.place)
        if saved is not None:
            known.read.add(id_of(saved))
            known.copy.add(saved, latest=at.id is None)

    def check(saved: Any) -> None:
        if saved is not None and not {id_of(saved)} & (known.read | known.written):
            # Another writer's. A replay will not make this step, and so cannot pass for the same.
            keep(invoke(lambda: step, lambda: saved, _STATE))

    if known.covers(config):
        return StorageAccess(stand_in=lambda: known.copy.get(at), then=check)
    return StorageAccess(step, _STATE, then=keep)


def _put(
    saver: Any, config: Config, checkpoint: Any, metadata: Any, new_versions: Any
) -> StorageAccess:
    known, place = _known(saver), Address.of(config).place
    known.written.add(checkpoint["id"])
    known.current.add(place)
    known.changed.add(place)
    for value in checkpoint["channel_values"].values():
        if type(value).__name__ == "_TranscriptWrite":
            known.transcripts.add(value.transcript_id)
    current_state().add_issued_id(checkpoint["id"])
    current_state().add_issued_id(checkpoint["ts"])
    return StorageAccess(stand_in=lambda: known.copy.put(config, checkpoint, metadata))


def _put_writes(
    saver: Any, config: Config, writes: Any, task_id: str, task_path: str = ""
) -> StorageAccess:
    copy = _known(saver).copy
    current_state().add_issued_id(task_id)
    return StorageAccess(
        stand_in=lambda: copy.put_writes(Address.of(config), writes, task_id, task_path)
    )


def _delete(saver: Any, thread_id: Any) -> StorageAccess:
    known = _known(saver)
    known.deleted.add(str(thread_id))
    return StorageAccess(stand_in=lambda: known.copy.delete(str(thread_id)))


def _history(saver: Any, *, config: Config, channels: Sequence[str]) -> StorageAccess:
    known, at = _known(saver), Address.of(config)
    asked = {(at.id, channel) for channel in channels}
    is_older = at.id in known.read or not known.covers(config)
    if not is_older or asked <= known.histories:
        return StorageAccess(stand_in=lambda: known.copy.history(at, channels))

    def keep(histories: Any) -> None:
        known.histories |= asked
        known.copy.add_histories(at, histories)

    step = value_step("langgraph:history", _arguments(at) | {"channels": sorted(channels)})
    return StorageAccess(step, _STATE, then=keep)


def _transcript(saver: Any, *, config: Config, ref: Any) -> StorageAccess:
    known = _known(saver)
    if ref.transcript_id in known.transcripts:
        return StorageAccess(stand_in=lambda: known.copy.transcript(ref))

    def keep(transcript: Any) -> None:
        if not transcript.has_later_entries:
            known.transcripts.add(ref.transcript_id)
        known.copy.add_transcript(transcript)

    return StorageAccess(value_step("langgraph:transcript", ref._asdict()), _STATE, then=keep)


def _listing(
    saver: Any,
    config: Config | None,
    *,
    filter: Any = None,
    before: Config | None = None,
    limit: int | None = None,
) -> StorageAccess:
    known, at = _known(saver), Address.of(config)
    until = Address.of(before).id

    def own() -> list[Any]:
        return known.copy.newest_first(config, filter, until, known.written)

    if at.id in known.written or (config and at.id is None and known.is_new_task(config)):
        return StorageAccess(stand_in=lambda: own()[:limit])

    def save(listed: list[Any]) -> Outcome:
        return Outcome(result=store([one for one in listed if id_of(one) not in known.written]))

    def load(outcome: Outcome) -> list[Any]:
        older = load_state(outcome)
        # The run may have added writes to one that it had read.
        return [*own(), *(known.copy.get(Address.of(one.config)) or one for one in older)][:limit]

    def keep(listed: list[Any]) -> None:
        for saved in listed:
            if id_of(saved) not in known.written and id_of(saved) not in known.read:
                known.read.add(id_of(saved))
                known.copy.add(saved, latest=False)

    bounds = {"filter": filter, "before": None if until in known.written else until, "limit": limit}
    step = value_step("langgraph:checkpoints", _arguments(at) | bounds)
    return StorageAccess(step, ResultCodec(save, load), then=keep)


def _list(method: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if within_storage.get():
        yield from method(*args, **kwargs)
    else:
        yield from planned(_listing, *args, **kwargs).make(lambda: list(method(*args, **kwargs)))


async def _alist(method: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    async def read() -> list[Any]:
        return [saved async for saved in method(*args, **kwargs)]

    listing = read() if within_storage.get() else planned(_listing, *args, **kwargs).amake(read)
    for saved in await listing:
        yield saved
