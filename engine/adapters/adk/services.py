"""Captures ADK's services for sessions, memory and artifacts. A replay writes to none of them.

A run's first read of a session is a step. A replay goes on from there with a copy in memory.
"""

import copy
import json
import sys
from dataclasses import replace
from types import ModuleType
from typing import Any, TypeAlias

from replay_engine.adapters.adk.events import said
from replay_engine.adapters.patch import wrap_subclasses
from replay_engine.adapters.storage import (
    StorageAccess,
    planned,
    recorded_read,
    skipped_write,
    state_of_store,
    state_step,
    value_step,
    within_storage,
)
from replay_engine.adapters.tools import classes_named_by
from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.boundary import current_state, guarded, unless_replaying
from replay_engine.capture.invocation import ResultCodec
from replay_engine.capture.project import live_instances
from replay_engine.capture.saved import note_saved
from replay_engine.capture.values.decode import restore
from replay_engine.capture.values.encode import store
from replay_engine.finalizers import context_value
from replay_engine.stored import Stored

_Sessions: TypeAlias = dict[tuple[str, str, str], Any]
"""The sessions that a run knows, by app, user and id. Only a replay keeps their contents."""

_SHARED_PREFIXES = ("app:", "user:")


def patch_sessions(module: ModuleType) -> None:
    base = module.BaseSessionService
    append_to_object = base.append_event

    async def append_event(method: Any, service: Any, /, session: Any, event: Any) -> Any:
        if within_storage.get() or event.partial:
            return await method(service, session, event)
        _note_events([event])
        if unless_replaying(True, False):
            return await StorageAccess().amake(lambda: method(service, session, event))
        with context_value(within_storage, True):
            appended = await append_to_object(service, session, event)
        sessions: _Sessions = state_of_store(service, dict)
        if kept := sessions.get((session.app_name, session.user_id, session.id)):
            kept.events.append(copy.deepcopy(appended))
            delta = appended.actions.state_delta.items()
            kept.state |= {key: value for key, value in delta if not key.startswith("temp:")}
        return appended

    async def append_events(method: Any, service: Any, /, session: Any, events: Any) -> Any:
        if within_storage.get():
            return await method(service, session, events)
        if unless_replaying(False, True):
            return [await service.append_event(session, event) for event in events]
        _note_events(events)
        return await StorageAccess().amake(lambda: method(service, session, events))

    wrap_subclasses(
        base,
        {
            "append_event": append_event,
            "append_events": append_events,
            "create_session": planned(_create),
            "get_session": planned(_get),
            "delete_session": planned(_delete),
            "list_sessions": recorded_read("adk:sessions", since=2),
            "get_user_state": recorded_read("adk:user_state", since=2),
            **dict.fromkeys(("flush", "flush_session"), skipped_write),
        },
    )


def _note_events(events: Any) -> None:
    with guarded():
        note_saved(
            "session", "events", [said(one) for one in events if not one.partial], append=True
        )


def patch_memory(module: ModuleType) -> None:
    search = recorded_read("adk:memory", returns=lambda: module.SearchMemoryResponse, since=2)
    writes = ("add_session_to_memory", "add_events_to_memory", "add_memory", "delete_memory")
    arounds = {"search_memory": search, **dict.fromkeys(writes, skipped_write)}
    wrap_subclasses(module.BaseMemoryService, arounds)


def patch_artifacts(module: ModuleType) -> None:
    def classes() -> Any:
        return [sys.modules["google.genai.types"].Part, getattr(module, "ArtifactVersion", None)]

    # Saving is a step as well, since it returns the artifact's version.
    methods = ["save_artifact", "load_artifact", "list_artifact_keys", "list_versions"]
    methods += ["list_artifact_versions", "get_artifact_version"]
    arounds = {name: recorded_read(f"adk:{name}", returns=classes, since=2) for name in methods}
    wrap_subclasses(module.BaseArtifactService, arounds | {"delete_artifact": skipped_write})


def _get(
    service: Any, *, app_name: str, user_id: str, session_id: str, config: Any = None
) -> StorageAccess:
    sessions: _Sessions = state_of_store(service, dict)
    key = (app_name, user_id, session_id)
    if key in sessions and config is None:
        return StorageAccess(in_replay=lambda: copy.deepcopy(sessions[key]))

    def keep(session: Any) -> None:
        if config is None:
            _keep(sessions, key, session)

    return StorageAccess(_read_step(key, config), ResultCodec(_save, _load), on_result=keep)


def _read_step(key: tuple[str, str, str], config: Any = None) -> ToolInvocation:
    identity = dict(zip(("app", "user", "session"), key, strict=True), config=config)
    return replace(state_step("adk:session", identity), since=2)


def _create(
    service: Any,
    *,
    app_name: str,
    user_id: str,
    state: Any = None,
    session_id: str | None = None,
    **_: Any,
) -> StorageAccess:
    sessions: _Sessions = state_of_store(service, dict)

    def save(session: Any) -> Outcome:
        shared = {k: v for k, v in session.state.items() if k.startswith(_SHARED_PREFIXES)}
        return _save(session.model_copy(update={"state": shared}))

    def load(outcome: Outcome) -> Any:
        """The recorded session, with the state that the candidate gives it."""
        session = _load(outcome)
        session.state |= copy.deepcopy(state or {})
        session.id = session_id or session.id
        return session

    def keep(session: Any) -> None:
        _keep(sessions, (app_name, user_id, session.id), session)

    arguments = {"app": app_name, "user": user_id, "session": session_id}
    step = replace(value_step("adk:new_session", arguments), since=2)
    return StorageAccess(step, ResultCodec(save, load), on_result=keep)


def _delete(service: Any, *, app_name: str, user_id: str, session_id: str) -> StorageAccess:
    sessions: _Sessions = state_of_store(service, dict)
    _keep(sessions, (app_name, user_id, session_id), None)
    note_saved("session", "deleted", [session_id], append=True)
    return StorageAccess()


def _keep(sessions: _Sessions, key: tuple[str, str, str], session: Any) -> None:
    sessions[key] = copy.deepcopy(session) if unless_replaying(False, True) else None
    current_state().leave_state(_read_step(key), lambda: _save(sessions[key]).result or Stored())


def _save(session: Any) -> Outcome:
    if session is None:
        return Outcome(result=Stored())
    # Most of an event's many fields are unset, which its own JSON leaves out.
    text = session.model_dump_json(exclude={"state"}, exclude_none=True, fallback=str)
    return Outcome(result=store({**json.loads(text), "state": session.state}))


def _load(outcome: Outcome) -> Any:
    stored = outcome.result or Stored()
    members = restore(stored, classes_named_by(_users_tools()) if stored.types else None)
    if members is None:
        return None
    state = members.pop("state")
    session = sys.modules["google.adk.sessions.session"].Session.model_validate_json(
        json.dumps(members)
    )
    session.state = state
    return session


def _users_tools() -> list[Any]:
    """The code that may have put an object into a session's state."""
    agents = live_instances([sys.modules["google.adk.agents.llm_agent"].LlmAgent])
    tools = [getattr(tool, "func", tool) for agent in agents for tool in agent.tools]
    return [*tools, *(agent.before_agent_callback for agent in agents)]
