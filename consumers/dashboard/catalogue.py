"""A small index of the recorded runs, for listing and searching without reading the log."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import cast

from replay_engine.consumers.text import readable
from replay_engine.jsontext import Json
from replay_engine.log.protocol import Entry
from replay_engine.runs.selection import Selection
from replay_engine.schemas.trace import UNSEQUENCED, RunStatus, TraceEvent

_EXCERPT = 240
_PARSED = 200_000
_CHOICES = 200


@dataclass(slots=True)
class Listed:
    """What the list says of a run, which may still be going on."""

    id: str
    started_us: int
    name: str = ""
    status: RunStatus = "incomplete"
    tags: Mapping[str, str] = field(default_factory=dict)
    duration_us: int | None = None
    step_count: int = 0
    input: str = ""
    output: str = ""
    tools: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    searchable: str = ""
    next_seq: int = 0
    whole: bool = True


class Catalogue:
    kinds = frozenset({"run_started", "call", "response", "sample", "run_ended", "tags"})

    def __init__(self) -> None:
        self._by_id: dict[str, Listed] = {}
        self._started: list[Listed] = []
        self._sorted = True
        self._seen: dict[str, Counter[str]] = {}
        self.clear()

    def __len__(self) -> int:
        return len(self._started)

    def clear(self) -> None:
        self._by_id, self._started = {}, []
        self._seen = {"name": Counter(), "tool": Counter(), "model": Counter()}

    def add(self, entry: Entry, live: bool) -> None:
        event = cast(TraceEvent, entry.event)
        run = self._by_id.get(event.run_id)
        if run is None:
            run = self._by_id[event.run_id] = Listed(event.run_id, event.timestamp_us)
        if event.seq != UNSEQUENCED:
            if event.seq < run.next_seq:
                return
            run.whole &= event.seq == run.next_seq
            run.next_seq = event.seq + 1
        self._note(run, event)

    def choices(self) -> dict[str, list[str]]:
        """The commonest agents, tools and models, to filter by."""
        return {
            what: sorted(name for name, _ in seen.most_common(_CHOICES))
            for what, seen in self._seen.items()
        }

    def select(self, selection: Selection) -> list[Listed]:
        """Newest first. Text is sought in the id, the name, the tags and the excerpts."""
        if not self._sorted:
            self._started.sort(key=attrgetter("started_us"))
            self._sorted = True
        runs = self._started[::-1]
        if (name := selection.name) is not None:
            runs = [run for run in runs if run.name == name]
        if (status := selection.status) is not None:
            runs = [run for run in runs if run.status == status]
        if (since_us := selection.since_us) is not None:
            runs = [run for run in runs if run.started_us >= since_us]
        if (tool := selection.tool) is not None:
            runs = [run for run in runs if tool in run.tools]
        if (model := selection.model) is not None:
            runs = [run for run in runs if model in run.models]
        for key, value in selection.tags.items():
            runs = [run for run in runs if run.tags.get(key) == value]
        if text := (selection.text or "").casefold():
            runs = [run for run in runs if text in run.searchable]
        return runs

    def _note(self, run: Listed, event: TraceEvent) -> None:
        if event.kind == "call":
            run.step_count += 1
            if event.step_kind == "tool":
                run.tools = self._including(run.tools, event.name, "tool")
            run.models = self._including(run.models, event.model, "model")
            return
        if event.kind == "response" or event.kind == "sample":
            run.models = self._including(run.models, event.revision, "model")
            return
        if event.kind == "run_started":
            run.name, run.started_us = sys.intern(event.name), event.timestamp_us
            run.input = _excerpt(event.payload)
            self._seen["name"][run.name] += 1
            self._started.append(run)
            self._sorted = False
        elif event.kind == "run_ended":
            run.status = event.status if run.whole else "incomplete"
            run.duration_us = event.duration_us
            run.output = event.error_type or _excerpt(event.payload)
        run.tags = {**run.tags, **event.tags}
        tags = (f"{key}={value}" for key, value in run.tags.items())
        run.searchable = "\n".join((run.id, run.name, run.input, run.output, *tags)).casefold()

    def _including(self, names: tuple[str, ...], name: str | None, what: str) -> tuple[str, ...]:
        if name is None or name in names:
            return names
        self._seen[what][name] += 1
        return (*names, sys.intern(name))


def _excerpt(payload: str | None) -> str:
    if payload is None or len(payload) > _PARSED:
        return (payload or "")[:_EXCERPT]
    try:
        value = json.loads(payload)
    except (ValueError, RecursionError):
        return payload[:_EXCERPT]
    value = _last_question(value) or value
    if isinstance(value, dict):
        named = (f"{name}: {readable(member)}" for name, member in value.items())
        value = next(iter(value.values())) if len(value) == 1 else ", ".join(named)
    return "" if value is None else readable(value)[:_EXCERPT]


def _last_question(value: Json) -> str | None:
    """If the value holds a chat, the user's last message says more than its system prompt."""
    members = value.values() if isinstance(value, dict) else ()
    messages = [item for member in members if isinstance(member, list) for item in member]
    asked = (
        m.get("content") for m in messages[::-1] if isinstance(m, dict) and m.get("role") == "user"
    )
    return next((text for text in asked if isinstance(text, str)), None)
