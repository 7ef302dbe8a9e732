"""Captures Microsoft Agent Framework: its tools, sessions, history providers and responses."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from types import MethodType, ModuleType
from typing import Any

from replay_engine.adapters.in_memory import InMemoryHistory
from replay_engine.adapters.patch import with_attributes, wrap, wrap_subclasses
from replay_engine.adapters.storage import (
    StorageAccess,
    planned,
    skipped_write,
    state_of_store,
    state_step,
    value_step,
)
from replay_engine.adapters.tools import as_step, module_of
from replay_engine.calls import Outcome
from replay_engine.capture.boundary import current_state, guarded
from replay_engine.capture.invocation import ResultCodec
from replay_engine.capture.saved import note_saved
from replay_engine.capture.signatures import is_context
from replay_engine.capture.tool_state import ToolState
from replay_engine.capture.values.decode import restore
from replay_engine.capture.values.encode import compare_as, store
from replay_engine.stored import Stored


def patch_tools(module: ModuleType) -> None:
    wrap(module.FunctionTool, "__call__", _call)


def patch_sessions(module: ModuleType) -> None:
    _SESSION.patch(module.AgentSession)
    in_session = module.InMemoryHistoryProvider

    def unless_in_session(around: Any) -> Any:
        def chosen(method: Any, provider: Any, /, *args: Any, **kwargs: Any) -> Any:
            if isinstance(provider, in_session):
                return method(provider, *args, **kwargs)
            return around(method, provider, *args, **kwargs)

        return chosen

    def save_messages(
        method: Any, provider: Any, /, session_id: Any, messages: Any, **rest: Any
    ) -> Any:
        with guarded():
            note_saved("session", "messages", [_said(one) for one in messages], append=True)
            if current_state().carried is not None:
                _known_messages(provider, session_id).extend(one.to_dict() for one in messages)
        return unless_in_session(skipped_write)(method, provider, session_id, messages, **rest)

    arounds = {"get_messages": unless_in_session(planned(_history)), "save_messages": save_messages}
    wrap_subclasses(module.HistoryProvider, arounds)
    if hasattr(module, "SessionStore"):
        writes = dict.fromkeys(("set", "delete"), skipped_write)
        wrap_subclasses(module.SessionStore, {"get": planned(_stored_session), **writes})


def patch_results(module: ModuleType) -> None:
    compare_as(module.AgentResponse, _answer)
    compare_as(module.AgentResponseUpdate, lambda update: update.text)
    compare_as(module.Message, _said)


def _call(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    with guarded():
        function, origin = tool.func, module_of(tool.func)
        if function is not None and not origin.startswith("agent_framework._mcp"):
            function = function if tool._instance is None else MethodType(function, tool._instance)
            agent = tool.name if origin == "agent_framework._agents" else None
            step = as_step(
                tool.name, function, state=_state, shown=_shown, sub_agent=agent, since=2
            )
            tool = with_attributes(tool, func=step, _instance=None)
    return method(tool, *args, **kwargs)


def _state(arguments: Mapping[str, Any]) -> dict[str, ToolState]:
    context = next(filter(is_context, arguments.values()), None)
    if context is None:
        return {}
    session = {"state": ToolState(lambda: context.session.state)} if context.session else {}
    return session | {"kwargs": ToolState(lambda: context.kwargs)}


def _shown(result: Any) -> str:
    parts = sys.modules["agent_framework._tools"].FunctionTool.parse_result(result)
    return parts if isinstance(parts, str) else "\n".join(part.text or "" for part in parts)


def _history(provider: Any, session_id: Any, **_: Any) -> StorageAccess:
    def load(outcome: Outcome) -> Any:
        message = sys.modules["agent_framework._types"].Message
        return [message.from_dict(one) for one in restore(outcome.result or Stored([]))]

    codec = ResultCodec(
        lambda messages: Outcome(result=store([m.to_dict() for m in messages])), load
    )
    step = state_step(
        "agent_framework:history", {"source": provider.source_id, "session": session_id}
    )

    def keep(messages: Any) -> None:
        if current_state().carried is not None:
            known = _known_messages(provider, session_id)
            known[:] = [one.to_dict() for one in messages]
            current_state().leave_state(step, lambda: store(known))

    return StorageAccess(replace(step, since=2), codec, on_result=keep)


def _known_messages(provider: Any, session_id: Any) -> list[Any]:
    by_session: dict[Any, list[Any]] = state_of_store(provider, dict)
    return by_session.setdefault(session_id, [])


def _stored_session(sessions: Any, session_id: Any) -> StorageAccess:
    def load(outcome: Outcome) -> Any:
        saved = restore(outcome.result or Stored())
        return saved and sys.modules["agent_framework._sessions"].AgentSession.from_dict(saved)

    codec = ResultCodec(lambda session: Outcome(result=store(session and session.to_dict())), load)
    step = value_step("agent_framework:stored_session", {"session": session_id})
    return StorageAccess(replace(step, since=2), codec)


def _load(session: Any, saved: Any) -> dict[str, Any]:
    loaded = vars(type(session).from_dict(saved))
    return {name: loaded[name] for name in _SESSION.attributes if name in loaded}


_SESSION = InMemoryHistory(
    "agent_framework:session",
    ("state", "service_session_id"),
    lambda session: session.to_dict(),
    _load,
)


def _said(message: Any) -> dict[str, Any]:
    calls = [part.name for part in message.contents if part.type == "function_call"]
    return {"role": str(message.role), "text": message.text} | ({"calls": calls} if calls else {})


def _answer(response: Any) -> Any:
    if asked := response.user_input_requests:
        return {"awaits approval": [getattr(one.function_call, "name", one.type) for one in asked]}
    return response.text
