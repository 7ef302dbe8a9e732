"""Captures Strands Agents: its tools, the conversation that an agent holds, and session managers.

What a session manager loads is recorded as the agent's conversation. So a replay needs nothing from
the manager, and skips all that it would read or write.
"""

import inspect
from collections.abc import AsyncIterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from replay_engine.adapters.in_memory import InMemoryHistory
from replay_engine.adapters.patch import with_attributes, wrap_subclasses
from replay_engine.adapters.storage import StorageAccess, planned, skipped_write
from replay_engine.adapters.tools import as_step, module_of
from replay_engine.capture.boundary import current_state, guarded
from replay_engine.capture.saved import note_saved
from replay_engine.capture.tool_state import ToolState
from replay_engine.capture.values.encode import compare_as

_MANAGER_METHODS = (
    *("sync_agent", "redact_latest_message", "sync_multi_agent", "initialize_multi_agent"),
    *("save_snapshot", "delete_session", "_save_latest", "_save_immutable_and_latest"),
    *("_save_multi_agent_latest", "_restore_multi_agent"),
)
_REPOSITORY_METHODS = [
    f"{verb}_{noun}"
    for verb in ("create", "read", "update", "delete")
    for noun in ("session", "agent", "message", "multi_agent")
]
# These classes' `stream` runs another agent, asks an MCP server or only checks an output.
_PASSED_THROUGH = ("strands.agent.", "strands.tools.", "strands.vended_tools.subagent")


def patch_tools(module: ModuleType) -> None:
    wrap_subclasses(module.AgentTool, {"stream": _stream})


def patch_agent(module: ModuleType) -> None:
    _CONVERSATION.patch(module.Agent)
    compare_as(module.AgentResult, _answer)


def patch_managers(module: ModuleType) -> None:
    arounds = dict.fromkeys(_MANAGER_METHODS, skipped_write)
    arounds |= {"initialize": _unless_older, "append_message": planned(_append)}
    wrap_subclasses(module.SessionManager, arounds)


def patch_repositories(module: ModuleType) -> None:
    arounds = {
        name: _unless_older if "read" in name else skipped_write for name in _REPOSITORY_METHODS
    }
    wrap_subclasses(module.SessionRepository, arounds)


def _unless_older(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Skips a read in a replay, unless the recording is too old to hold the conversation."""
    if current_state().predates_capture:
        return method(*args, **kwargs)
    return skipped_write(method, *args, **kwargs)


def _append(manager: Any, message: Any, *_: Any, **__: Any) -> StorageAccess:
    note_saved(
        "session",
        "messages",
        [{"role": message["role"], "content": _without_ids(message)}],
        append=True,
    )
    return StorageAccess()


def _without_ids(message: Any) -> list[Any]:
    def plain(part: Any) -> Any:
        return (
            {k: v for k, v in part.items() if k != "toolUseId"} if isinstance(part, dict) else part
        )

    return [{kind: plain(part) for kind, part in block.items()} for block in message["content"]]


def _stream(method: Any, tool: Any, /, tool_use: Any, invocation_state: Any, **rest: Any) -> Any:
    with guarded():
        step = partial(as_step, tool.tool_name, state=partial(_state, invocation_state), since=2)
        if hasattr(tool, "_metadata"):
            function = step(tool._tool_func, shown=str)
        elif hasattr(tool, "_tool_func"):
            function = _of_module(step, tool._tool_func)
        elif module_of(method).startswith(_PASSED_THROUGH):
            return method(tool, tool_use, invocation_state, **rest)
        else:
            return _of_subclass(
                step, partial(method, tool, tool_use, invocation_state, **rest), tool_use
            )
        tool = with_attributes(tool, _tool_func=function)
    return method(tool, tool_use, invocation_state, **rest)


def _of_module(step: Any, function: Any) -> Any:
    """For a module's tool, whose function takes the whole call and returns the whole result."""

    def bound(use: Any, state: Any) -> Any:
        return step(lambda **_: function(use, **state))(**use["input"])

    def call(use: Any, /, **state: Any) -> Any:
        result = bound(use, state)
        return _answering(use, result) if isinstance(result, dict) else awaited(use, result)

    async def awaited(use: Any, result: Any) -> Any:
        return _answering(use, await result)

    async def acall(use: Any, /, **state: Any) -> Any:
        return await awaited(use, bound(use, state))

    return acall if inspect.iscoroutinefunction(function) else call


async def _of_subclass(step: Any, stream: Any, use: Any) -> AsyncIterator[Any]:
    """For the user's own class of tool. Its step holds every event that it yields."""

    async def events(**_: Any) -> AsyncIterator[Any]:
        async for event in stream():
            yield (
                event.get("tool_result", event)
                if type(event).__name__ == "ToolResultEvent"
                else event
            )

    async for event in step(events)(**use["input"]):
        yield _answering(use, event) if isinstance(event, dict) and "toolUseId" in event else event


def _answering(use: Any, result: Any) -> Any:
    """The result for this call, whose id may not be the recorded one."""
    return result | {"toolUseId": use["toolUseId"]} if "toolUseId" in result else result


def _state(invocation_state: Any, arguments: Mapping[str, Any]) -> dict[str, ToolState]:
    if (agent := invocation_state.get("agent")) is None:
        return {}

    def put(changed: dict[str, Any]) -> None:
        for key in agent.state.get().keys() - changed.keys():
            agent.state.delete(key)
        for key, value in changed.items():
            agent.state.set(key, value)

    return {
        "state": ToolState(agent.state.get, put),
        "request_state": ToolState(lambda: invocation_state.get("request_state")),
    }


def _save(agent: Any) -> dict[str, Any]:
    held = vars(agent)
    paused = held.get("_interrupt_state")
    saved = {"messages": held["messages"], "state": held["state"].get()}
    return saved | ({"interrupts": paused.to_dict()} if paused and paused.activated else {})


def _load(agent: Any, saved: dict[str, Any]) -> dict[str, Any]:
    held = vars(agent)
    loaded = {"messages": saved["messages"], "state": type(held["state"])(saved["state"])}
    if "interrupts" in saved:
        loaded["_interrupt_state"] = type(held["_interrupt_state"]).from_dict(saved["interrupts"])
    return loaded


def _session_of(agent: Any) -> Any:
    return vars(agent).get("_session_manager")


_CONVERSATION = InMemoryHistory(
    "strands:conversation",
    ("messages", "state", "_interrupt_state"),
    _save,
    _load,
    identify=lambda agent: {"session": getattr(_session_of(agent), "session_id", None)},
    is_loaded=lambda agent: _session_of(agent) is not None,
)


def _answer(result: Any) -> Any:
    if paused := getattr(result, "interrupts", None):
        return {"interrupts": [{"name": one.name, "reason": one.reason} for one in paused]}
    return getattr(result, "structured_output", None) or str(result)
