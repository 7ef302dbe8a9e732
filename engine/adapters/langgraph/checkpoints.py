"""Captures checkpointers. Reading a checkpoint from before the run is a step; the rest is not.

A recording uses the real checkpointer for everything. A replay starts from the recorded reads and
continues in `MemoryCheckpoints`. Checkpoints are stored as JSON like any other value, never in
LangGraph's own serialised form, which redaction cannot read and which names classes to import.
"""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from replay_engine.adapters.langgraph.graphs import load_state
from replay_engine.adapters.langgraph.memory import (
    CheckpointAddress,
    Config,
    MemoryCheckpoints,
    id_of,
)
from replay_engine.adapters.patch import wrap_subclasses
from replay_engine.adapters.storage import (
    AccessPlanner,
    StorageAccess,
    plan_access,
    skipped,
    state_of_store,
    state_step,
    storage_wrappers,
    value_step,
    within_storage,
)
from replay_engine.calls import Outcome
from replay_engine.capture.boundary import current_state
from replay_engine.capture.invocation import ResultCodec, invoke
from replay_engine.capture.saved import note_saved
from replay_engine.capture.values.encode import store
from replay_engine.stored import Stored

_STATE: ResultCodec[Any] = ResultCodec(load=load_state)
_CHECKPOINT: ResultCodec[Any] = ResultCodec(
    lambda saved: Outcome(result=store(_addressed(saved))), load_state
)
_ORIGINAL = "_replay_engine_original"


@dataclass(slots=True)
class _SaverState:
    """What a run has read from one checkpointer, and written to it."""

    memory: MemoryCheckpoints = field(default_factory=MemoryCheckpoints)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    current: set[tuple[str, str]] = field(default_factory=set)
    """The threads and namespaces whose latest checkpoint is known."""
    changed: set[tuple[str, str]] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    histories: set[tuple[str | None, str]] = field(default_factory=set)
    transcripts: set[str] = field(default_factory=set)

    def covers(self, config: Config) -> bool:
        """Whether the run already knows this checkpoint, so that reading it needs no step."""
        at = CheckpointAddress.of(config)
        if at.thread in self.deleted or at.id in self.read or at.id in self.written:
            return True
        return at.id is None and (at.place in self.current or self.is_new_task(config))

    def is_new_task(self, config: Config) -> bool:
        """Whether this is the namespace of a subgraph task that began in this run.

        Such a namespace holds a task id, which derives from the parent's checkpoint. If this run
        made that checkpoint, the id is random and no older checkpoint lies under it.
        """
        at = CheckpointAddress.of(config)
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
    arounds = storage_wrappers(plans) | {"list": _list, "alist": _alist, "with_allowlist": _clone}
    wrap_subclasses(module.BaseCheckpointSaver, arounds)


def _state_of(saver: Any) -> _SaverState:
    return state_of_store(getattr(saver, _ORIGINAL, saver), _SaverState)


def _clone(method: Any, saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Links a copy of a checkpointer to its original, so that they share the run's state."""
    clone = method(saver, *args, **kwargs)
    if clone is not saver:
        setattr(clone, _ORIGINAL, getattr(saver, _ORIGINAL, saver))
    return clone


def _arguments(at: CheckpointAddress) -> dict[str, Any]:
    return {"thread": at.thread, "namespace": at.namespace or None, "checkpoint": at.id}


def _addressed(saved: Any) -> Any:
    """A checkpointer may hand back the config that it was asked with, live objects and all."""
    return saved and saved._replace(config=CheckpointAddress.of(saved.config).config())


def _get(saver: Any, config: Config) -> StorageAccess:
    state, at = _state_of(saver), CheckpointAddress.of(config)
    step = state_step("langgraph:checkpoint", _arguments(at))

    def keep(saved: Any) -> None:
        if at.id is None:
            state.current.add(at.place)
        if saved is not None:
            state.read.add(id_of(saved))
            state.memory.add(saved, latest=at.id is None)
            # A turn that is interrupted again adds writes to this checkpoint, and makes no new one.
            current_state().leave_state(step, partial(_stored_checkpoint, state.memory, at))

    def check(saved: Any) -> None:
        if saved is not None and not {id_of(saved)} & (state.read | state.written):
            # Another writer saved this. A replay will not make this step, and so will diverge.
            keep(invoke(lambda: step, lambda: saved, _CHECKPOINT))

    if state.covers(config):
        return StorageAccess(in_replay=lambda: state.memory.get(at), on_result=check)
    return StorageAccess(step, _CHECKPOINT, on_result=keep)


def _put(
    saver: Any, config: Config, checkpoint: Any, metadata: Any, new_versions: Any
) -> StorageAccess:
    state, place = _state_of(saver), CheckpointAddress.of(config).place
    state.written.add(checkpoint["id"])
    state.current.add(place)
    state.changed.add(place)
    for value in checkpoint["channel_values"].values():
        if _is_transcript(value):
            state.transcripts.add(value.transcript_id)
    current_state().add_issued_id(checkpoint["id"])
    current_state().add_issued_id(checkpoint["ts"])
    values = checkpoint["channel_values"]
    changed = {name: values[name] for name in new_versions if name in values}
    if not place[1]:
        _note_channels(changed)

    def put_in_memory() -> Config:
        # The real checkpointer would fail on a value that it cannot serialise.
        saver.serde.dumps_typed({k: v for k, v in changed.items() if not _is_transcript(v)})
        saved = state.memory.put(config, checkpoint, metadata)
        _leave_for_next_turn(state.memory, CheckpointAddress.of(saved))
        return saved

    return StorageAccess(in_replay=put_in_memory)


def _leave_for_next_turn(memory: MemoryCheckpoints, at: CheckpointAddress) -> None:
    """Has the next turn find this checkpoint, and the values that are kept outside it."""
    run = current_state()
    if run.carried is None:
        return
    for address in (at, at._replace(id=None)):
        step = state_step("langgraph:checkpoint", _arguments(address))
        run.leave_state(step, partial(_stored_checkpoint, memory, address))
    checkpoint = memory.get(at).checkpoint
    values = checkpoint["channel_values"]
    if deltas := sorted(checkpoint["channel_versions"].keys() - values.keys()):
        step = state_step("langgraph:history", _arguments(at))
        run.leave_state(step, lambda: store(memory.history(at, deltas)))
    for ref in (value for value in values.values() if type(value).__name__ == "_TranscriptRef"):
        step = state_step("langgraph:transcript", ref._asdict())
        run.leave_state(step, partial(lambda ref: store(memory.transcript(ref)), ref))


def _stored_checkpoint(memory: MemoryCheckpoints, at: CheckpointAddress) -> Stored:
    return store(_addressed(memory.get(at)))


def _note_channels(changed: Mapping[str, Any]) -> None:
    for name, value in changed.items():
        if _is_transcript(value):
            note_saved("checkpoint", name, value.entries, append=True)
        elif name == "__previous__" or not name.startswith(("__", "branch:", "join:")):
            note_saved("checkpoint", name.strip("_"), value)


def _is_transcript(value: Any) -> bool:
    return type(value).__name__ == "_TranscriptWrite"


def _put_writes(
    saver: Any, config: Config, writes: Any, task_id: str, task_path: str = ""
) -> StorageAccess:
    memory = _state_of(saver).memory
    current_state().add_issued_id(task_id)
    return StorageAccess(
        in_replay=lambda: memory.put_writes(
            CheckpointAddress.of(config), writes, task_id, task_path
        )
    )


def _delete(saver: Any, thread_id: Any) -> StorageAccess:
    state = _state_of(saver)
    state.deleted.add(str(thread_id))
    latest = CheckpointAddress(str(thread_id), "", None)
    step = state_step("langgraph:checkpoint", _arguments(latest))
    current_state().leave_state(step, partial(_stored_checkpoint, state.memory, latest))
    return StorageAccess(in_replay=lambda: state.memory.delete(str(thread_id)))


def _history(saver: Any, *, config: Config, channels: Sequence[str]) -> StorageAccess:
    state, at = _state_of(saver), CheckpointAddress.of(config)
    asked = {(at.id, channel) for channel in channels}
    is_older = at.id in state.read or not state.covers(config)
    if not is_older or asked <= state.histories:
        return StorageAccess(in_replay=lambda: state.memory.history(at, channels))

    def keep(histories: Any) -> None:
        state.histories |= asked
        state.memory.add_histories(at, histories)

    def load(outcome: Outcome) -> Any:
        return {channel: {"writes": []} for channel in channels} | load_state(outcome)

    step = state_step("langgraph:history", _arguments(at), channels=sorted(channels))
    return StorageAccess(step, ResultCodec(load=load), on_result=keep)


def _transcript(saver: Any, *, config: Config, ref: Any) -> StorageAccess:
    state = _state_of(saver)
    if ref.transcript_id in state.transcripts:
        return StorageAccess(in_replay=lambda: state.memory.transcript(ref))

    def keep(transcript: Any) -> None:
        if not transcript.has_later_entries:
            state.transcripts.add(ref.transcript_id)
        state.memory.add_transcript(transcript)

    return StorageAccess(state_step("langgraph:transcript", ref._asdict()), _STATE, on_result=keep)


def _listing(
    saver: Any,
    config: Config | None,
    *,
    filter: Any = None,
    before: Config | None = None,
    limit: int | None = None,
) -> StorageAccess:
    state, at = _state_of(saver), CheckpointAddress.of(config)
    until = CheckpointAddress.of(before).id

    def own() -> list[Any]:
        return state.memory.newest_first(config, filter, until, state.written)

    if at.id in state.written or (config and at.id is None and state.is_new_task(config)):
        return StorageAccess(in_replay=lambda: own()[:limit])

    def save(listed: list[Any]) -> Outcome:
        return Outcome(result=store([one for one in listed if id_of(one) not in state.written]))

    def load(outcome: Outcome) -> list[Any]:
        older = load_state(outcome)
        # The run may have added writes to one that it had read.
        return [
            *own(),
            *(state.memory.get(CheckpointAddress.of(one.config)) or one for one in older),
        ][:limit]

    def keep(listed: list[Any]) -> None:
        for saved in listed:
            if id_of(saved) not in state.written and id_of(saved) not in state.read:
                state.read.add(id_of(saved))
                state.memory.add(saved, latest=False)

    bounds = {"filter": filter, "before": None if until in state.written else until, "limit": limit}
    step = value_step("langgraph:checkpoints", _arguments(at) | bounds)
    return StorageAccess(step, ResultCodec(save, load), on_result=keep)


def _list(method: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if within_storage.get():
        yield from method(*args, **kwargs)
    else:
        yield from plan_access(_listing, *args, **kwargs).make(
            lambda: list(method(*args, **kwargs))
        )


async def _alist(method: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    async def read() -> list[Any]:
        return [saved async for saved in method(*args, **kwargs)]

    listing = read() if within_storage.get() else plan_access(_listing, *args, **kwargs).amake(read)
    for saved in await listing:
        yield saved
