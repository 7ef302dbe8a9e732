"""Takes note of what a run leaves in checkpointers, stores and sessions, for a diff to compare."""

from typing import Any

from replay_engine.capture.boundary import current_scope
from replay_engine.capture.run_state import RunState
from replay_engine.capture.values.encode import store
from replay_engine.jsontext import Json
from replay_engine.providers.credentials import names_credential
from replay_engine.stored import abridged

_LAST_ITEMS = 12
# What a provider or a framework adds to a message, and what differs between runs by chance.
_INCIDENTAL = {
    *("id", "call_id", "tool_call_id", "status", "provider_data", "encrypted_content"),
    *("additional_kwargs", "response_metadata", "usage_metadata", "logprobs", "signature"),
}
_MESSAGE_KEYS = {"role", "type"}


class _Saved(dict[str, dict[str, Any]]):
    """By place and key, the run's latest values. They are copied only when the run ends."""


def note_saved(place: str, key: str, value: Any, *, append: bool = False) -> None:
    """Notes a value that the agent saves. With `append`, it is a list that adds to the last one.

    What a tool saves is left out, because a replay does not run the tool.
    """
    scope = current_scope()
    if scope and not scope.executing:
        values = scope.state.get(_Saved).setdefault(place, {})
        values[key] = [*values.get(key, ()), *value] if append else value


def snapshot_saved(state: RunState) -> dict[str, Json]:
    """What the run has saved, by place. Of a list it keeps the length and the end."""
    saved = dict(state.get(_Saved))
    return {
        place: {key: _summary(value) for key, value in list(values.items()) if _is_kept(key)}
        for place, values in saved.items()
    }


def _summary(value: Any) -> Json:
    if type(value) is list:
        last = _essential(store(value[-_LAST_ITEMS:]).value)
        return {"length": len(value), "last": [abridged(item) for item in last]}
    return abridged(_essential(store(value).value))


def _essential(value: Json) -> Json:
    if isinstance(value, list):
        return [_essential(item) for item in value]
    if not isinstance(value, dict):
        return value
    dropped = _INCIDENTAL if _MESSAGE_KEYS & value.keys() else ()
    return {k: _essential(v) for k, v in value.items() if _is_kept(k) and k not in dropped}


def _is_kept(key: str) -> bool:
    return not names_credential(key)
