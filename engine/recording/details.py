"""Turns what capture remembered of a run into the `details` of the run's last event."""

import functools
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator

from replay_engine.adapters.registry import version_of
from replay_engine.calls import ToolInvocation
from replay_engine.capture.run_state import RunState
from replay_engine.capture.source import source_of
from replay_engine.capture.surroundings import (
    ContextPath,
    Surroundings,
    ToolCalls,
    note_call,
    was_left_by_tool,
)
from replay_engine.capture.tools import namesake_of
from replay_engine.capture.writes import written_names
from replay_engine.jsontext import Json, pointer
from replay_engine.runs.details import ActedOn, RunDetails

# The distributions whose versions are stored, by the module that shows one to be in use.
_LIBRARIES = {
    **{name: name for name in ("anthropic", "botocore", "crewai", "dspy", "langchain", "litellm")},
    **{name: name for name in ("langgraph", "mcp", "ollama", "openai", "pydantic", "smolagents")},
    "agent_framework": "agent-framework-core",
    "agents": "openai-agents",
    "google.adk": "google-adk",
    "google.genai": "google-genai",
    "langchain_core": "langchain-core",
    "langchain_openai": "langchain-openai",
    "langgraph.checkpoint.base": "langgraph-checkpoint",
    "llama_index.core": "llama-index-core",
    "pydantic_ai": "pydantic-ai-slim",
    "strands": "strands-agents",
}
_READS_EVERYTHING = {"**", "__dict__", "asdict", "dumps", "getattr", "items", "model_dump", "vars"}
"""Words that show code to use a whole object, and not only the fields that it names."""


def details_of(state: RunState) -> RunDetails:
    """What a run that is ending stores of its state. It may read files, and so may be slow."""
    calls = dict(state.get(ToolCalls).by_step)
    versions = ((name, version_of(name)) for key, name in _LIBRARIES.items() if key in sys.modules)
    return RunDetails(
        capture_version=state.capture_version,
        draws=state.draws.to_store(),
        fetched=state.fetched,
        issued=tuple(sorted(state.issued_ids)),
        ambient=state.ambient.to_store(),
        yielded_at=tuple(state.yields.items()),
        writes=tuple(sorted({*written_names(), *state.written})),
        tool_code=_tool_code(calls.values()),
        dispatched=tuple(sorted(state.get(ToolCalls).dispatched)),
        libraries={name: version for name, version in versions if version},
        acted_on=dict(_acted_on(calls)),
        saved=state.saved,
        untested=(*state.untested, *state.discarded.values()),
    )


def acted_on_by(state: RunState, step: int, call: ToolInvocation) -> ActedOn:
    """What `details_of` will store as `acted_on` for a call that is about to be answered."""
    note_call(state, step, call)
    return _entry(state.get(ToolCalls).by_step[step], namesake_of(call.name, call.function))


def _tool_code(calls: Collection[Surroundings]) -> dict[str, str]:
    digests = defaultdict(set)
    for name, function in {(one.tool, id(one.function)): one.function for one in calls}.items():
        if function is not None and (source := source_of(function)):
            digests[name[0]].add(source.digest)
    return {name: " ".join(sorted(found)) for name, found in digests.items()}


def _acted_on(calls: dict[int, Surroundings]) -> Iterator[tuple[int, ActedOn | int]]:
    latest: tuple[int, ActedOn] | None = None
    for step, call in sorted(calls.items()):
        namesake = namesake_of(call.tool, call.function)
        if call.context or call.state or call.attributes or call.owner or namesake:
            entry = _entry(call, namesake)
            if latest and latest[1] == entry:
                yield step, latest[0]
            elif entry != ActedOn():
                yield (latest := (step, entry))


def _entry(call: Surroundings, namesake: str | None) -> ActedOn:
    values: dict[str, Json] = {"tool": call.owner} if call.owner else {}
    unknown = list(call.removed)
    for path in _readable(call):
        if was_left_by_tool(call.context[path]):
            unknown.append(path)
        else:
            _put(values, path, call.context[path].value)
    for name, state in call.state.items():
        _put(values, ("tracked", name), state)
    lost = []
    for at, stored in call.attributes.items():
        _put(values, ("attributes", *at.split("/")[1:]), stored.value)
        lost += [f"/attributes{at}{inner}" for inner in stored.lost]
    pointers = sorted(functools.reduce(pointer, path, "") for path in unknown)
    return ActedOn(values=values, unknown=tuple(pointers), lost=tuple(lost), function=namesake)


def _readable(call: Surroundings) -> list[ContextPath]:
    """The paths of the context that the tool's code may read.

    Where the code names some fields of an object, the others are left out. Where it names none, it
    may pass the whole object on.
    """
    source = source_of(call.function) if call.context else None
    if source is None:
        return list(call.context)
    paths = [path for path in call.context if path[0] in source.words]
    if source.words & _READS_EVERYTHING:
        return paths
    named = {path[:at] for path in paths for at, key in enumerate(path) if key in source.words}
    return [
        path
        for path in paths
        if all(key in source.words or path[:at] not in named for at, key in enumerate(path))
    ]


def _put(values: dict[str, Json], path: ContextPath, value: Json) -> None:
    for key in path[:-1]:
        values = values.setdefault(key, {})
    values[path[-1]] = value
