"""Whether a made-up result has the shape of a tool's recorded results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from replay_engine.jsontext import Json, pointer
from replay_engine.stored import Stored

_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


class ShapeError(ValueError):
    """The value fits no recorded result. The message says where, in words that a model can use."""


class _Part(NamedTuple):
    """A part of a recorded result."""

    value: Json
    path: str
    whole: Stored

    def member(self, key: str | int) -> "_Part":
        return _Part(self.value[key], pointer(self.path, key), self.whole)


def fitted(value: Json, recorded: Sequence[Stored]) -> Stored:
    """The value with the Python types that the recorded results have. Raises `ShapeError`.

    Each part must be of a kind that some recorded result has in that place. An object must have
    the keys that all of those have, and no key that none has. Text that holds JSON counts as that.
    """
    types: dict[str, str] = {}
    return Stored(_fit(value, [_Part(one.value, "", one) for one in recorded], "", types), types)


def parsed(value: Json) -> Json:
    """The object or list that a text holds as JSON. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _fit(value: Json, parts: Sequence[_Part], path: str, types: dict[str, str]) -> Json:
    if not parts:
        return value  # No recorded list had an item here.
    held = [Stored(inner) for part in parts if (inner := parsed(part.value)) is not part.value]
    if held and (len(held) == len(parts) or isinstance(parsed(value), dict | list)):
        inner = _fit(parsed(value), [_Part(one.value, "", one) for one in held], path, {})
        return json.dumps(inner)
    alike = [part for part in parts if _KINDS[type(part.value)] == _KINDS[type(value)]]
    if not alike:
        kinds = " or ".join(sorted({_KINDS[type(part.value)] for part in parts}))
        raise ShapeError(f"{_place(path)} must be {kinds}")
    if kind := alike[0].whole.types.get(alike[0].path):
        types[path] = kind
    if isinstance(value, list):
        items = [part.member(index) for part in alike for index in range(len(part.value))]
        return [_fit(item, items, pointer(path, index), types) for index, item in enumerate(value)]
    return _fit_object(value, alike, path, types) if isinstance(value, dict) else value


def _fit_object(value: Json, parts: Sequence[_Part], path: str, types: dict[str, str]) -> Json:
    known = {key for part in parts for key in part.value}
    if all(any(map(str.isdigit, key)) for key in known):  # Its keys are data, such as ids.
        members = [part.member(key) for part in parts for key in part.value]
        return {key: _fit(one, members, pointer(path, key), types) for key, one in value.items()}
    if absent := known.intersection(*(part.value for part in parts)) - value.keys():
        raise ShapeError(f"{_place(path)} lacks the key {min(absent)!r}")
    if unknown := value.keys() - known:
        raise ShapeError(f"{_place(path)} must not have the key {min(unknown)!r}")
    return {
        key: _fit(one, [p.member(key) for p in parts if key in p.value], pointer(path, key), types)
        for key, one in value.items()
    }


def _place(path: str) -> str:
    return f"{path} of the result" if path else "the result"
