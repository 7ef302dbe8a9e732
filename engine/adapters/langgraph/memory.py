"""The checkpoints of one replayed run, in memory.

LangGraph's `InMemorySaver` does not fit. It would pass data from the log through its serializer,
and it takes the greatest id for the latest, although a replay's clock is not the recording's.
"""

import sys
from collections.abc import Container, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, Self, TypeAlias

from replay_engine.capture.boundary import unless_replaying

Config: TypeAlias = Mapping[str, Any]


class CheckpointAddress(NamedTuple):
    """Which checkpoint a config asks for. With no `id`, it means the latest."""

    thread: str
    namespace: str
    id: str | None

    @classmethod
    def of(cls, config: Config | None) -> Self:
        given = (config or {}).get("configurable", {})
        thread, namespace = str(given.get("thread_id", "")), given.get("checkpoint_ns") or ""
        return cls(thread, namespace, given.get("checkpoint_id") or None)

    @property
    def place(self) -> tuple[str, str]:
        return self.thread, self.namespace

    def config(self) -> Config:
        keys = ("thread_id", "checkpoint_ns", "checkpoint_id")
        return {"configurable": dict(zip(keys, self, strict=True))}


def id_of(saved: Any) -> str:
    return str(saved.checkpoint["id"])


class MemoryCheckpoints:
    """Replaces one checkpointer during a replay. While recording it stays empty.

    Everything is copied on the way in and out, because a graph changes its state in place.
    """

    def __init__(self) -> None:
        self._is_used = unless_replaying(False, True)
        self._saved: dict[CheckpointAddress, Any] = {}
        self._latest: dict[tuple[str, str], str] = {}
        self._writes: dict[CheckpointAddress, dict[tuple[str, int], tuple[str, str, Any]]] = {}
        self._histories: dict[tuple[CheckpointAddress, str], Any] = {}
        self._transcripts: dict[str, list[Any]] = {}

    def add(self, saved: Any, *, latest: bool) -> None:
        """Adds a recorded checkpoint from before the run."""
        if not self._is_used:
            return
        at = CheckpointAddress.of(saved.config)._replace(id=id_of(saved))
        if latest:
            self._latest[at.place] = id_of(saved)
        if at not in self._saved:
            self._saved[at] = deepcopy(saved._replace(pending_writes=[]))
            tasks: dict[str, list[Any]] = {}
            for task, channel, value in saved.pending_writes or ():
                tasks.setdefault(task, []).append((channel, value))
            for task, writes in tasks.items():
                self.put_writes(at, writes, task, "")

    def add_histories(self, at: CheckpointAddress, histories: Mapping[str, Any]) -> None:
        if self._is_used:
            self._histories |= {(at, name): deepcopy(past) for name, past in histories.items()}

    def add_transcript(self, transcript: Any) -> None:
        if self._is_used:
            self._transcripts[transcript.transcript_id] = deepcopy(transcript.entries)

    def get(self, at: CheckpointAddress) -> Any:
        at = at._replace(id=at.id or self._latest.get(at.place))
        if at not in self._saved:
            return None
        return deepcopy(self._saved[at]._replace(pending_writes=self._pending(at)))

    def put(self, config: Config, checkpoint: Any, metadata: Any) -> Config:
        base = sys.modules["langgraph.checkpoint.base"]
        parent = CheckpointAddress.of(config)
        at = parent._replace(id=checkpoint["id"])
        checkpoint = deepcopy(checkpoint)
        values = checkpoint["channel_values"]
        for channel, value in values.items():
            if type(value).__name__ == "_TranscriptWrite":
                values[channel] = self._append(value)
        described = deepcopy(base.get_checkpoint_metadata(config, metadata))
        if isinstance(writes := described.get("writes"), dict):
            # LangGraph 0.4 has its own subclass here, which a real checkpointer does not keep.
            described["writes"] = dict(writes)
        self._saved[at] = base.CheckpointTuple(
            at.config(), checkpoint, described, parent.config() if parent.id else None, []
        )
        self._latest[at.place] = checkpoint["id"]
        return at.config()

    def put_writes(
        self, at: CheckpointAddress, writes: Sequence[Any], task: str, path: str
    ) -> None:
        special = sys.modules["langgraph.checkpoint.base"].WRITES_IDX_MAP
        kept = self._writes.setdefault(at, {})
        for position, (channel, value) in enumerate(writes):
            index = special.get(channel, position)
            if index < 0 or (task, index) not in kept:
                value = repr(value) if isinstance(value, BaseException) else deepcopy(value)
                kept[task, index] = (path, channel, value)

    def delete(self, thread: str) -> None:
        self._saved = {at: saved for at, saved in self._saved.items() if at.thread != thread}

    def newest_first(
        self, config: Config | None, metadata: Any, before: str | None, among: Container[str]
    ) -> list[Any]:
        asked = CheckpointAddress.of(config)
        one_namespace = "checkpoint_ns" in (config or {}).get("configurable", {})
        found = []
        for at, saved in list(self._saved.items()):
            if at.id == before or (before and before not in among):
                break
            here = not config or at.thread == asked.thread
            here &= not one_namespace or at.namespace == asked.namespace
            fits = all(saved.metadata.get(key) == value for key, value in (metadata or {}).items())
            if here and fits and asked.id in (None, at.id) and id_of(saved) in among:
                found.append(self.get(at))
        return found[::-1]

    def history(self, at: CheckpointAddress, channels: Sequence[str]) -> dict[str, Any]:
        """For each delta channel, its last whole value before a checkpoint and the writes since."""
        at = at._replace(id=at.id or self._latest.get(at.place))
        return deepcopy({channel: self._history(at, channel) for channel in channels})

    def transcript(self, ref: Any) -> Any:
        entries = self._transcripts.get(ref.transcript_id, [])
        whole = sys.modules["langgraph.checkpoint.serde.types"]._Transcript
        return whole(ref.transcript_id, deepcopy(entries[: ref.head]), len(entries) > ref.head)

    def _pending(self, at: CheckpointAddress) -> list[tuple[str, str, Any]]:
        writes = list(self._writes.get(at, {}).items())
        # Stable, so that writes taken in from the recording keep their order.
        writes.sort(key=lambda write: write[1][0])
        return [(task, channel, value) for (task, _), (_, channel, value) in writes]

    def _history(self, at: CheckpointAddress, channel: str) -> dict[str, Any]:
        writes: list[Any] = []
        while (at, channel) not in self._histories:
            parent = self._saved[at].parent_config if at in self._saved else None
            if parent is None or (at := CheckpointAddress.of(parent)) not in self._saved:
                return {"writes": writes}
            writes[:0] = [write for write in self._pending(at) if write[1] == channel]
            values = self._saved[at].checkpoint["channel_values"]
            if channel in values:
                return {"writes": writes, "seed": values[channel]}
        older = self._histories[at, channel]
        return {**older, "writes": [*older["writes"], *writes]}

    def _append(self, write: Any) -> Any:
        known = self._transcripts.get(write.transcript_id)
        older = self._transcripts.get(write.parent_transcript_id, []) if known is None else known
        if write.entries or known is None:
            self._transcripts[write.transcript_id] = [*older[: write.base], *write.entries]
        ref = sys.modules["langgraph.checkpoint.serde.types"]._TranscriptRef
        return ref(write.transcript_id, write.head)
