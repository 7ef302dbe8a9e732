"""Reads JSON in which any member may be absent or of the wrong type. Nothing here raises.

Vendors bend every format, so a value of the wrong shape reads as empty. `as_*` only checks a
value's type. `load_*` also decodes JSON text, in which tracing tools often give a value. `get_*`
takes an object and the keys to try. The module is imported as `tj`.
"""

import ast
import json
import warnings
from typing import TypeAlias

from pydantic_core import from_json

from replay_engine.jsontext import Json, dumps, encodable

Object: TypeAlias = dict[str, Json]
KeyPath: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead to a part of a value."""

MAX_DEPTH = 128
"""The deepest nesting that `load` decodes, and that an imported record may have."""
DECODER = json.JSONDecoder(parse_constant=str)
"""Reads `NaN` and `Infinity`, which are not JSON, as their names."""
_MAX_REPR = 2**20


def parse(body: bytes | str) -> Json:
    """The value of a whole HTTP body or stream event, or `None` if it is not JSON."""
    try:
        # Several times faster than `json`, which counts because every request is parsed.
        return from_json(body, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # it also refuses lone surrogates, byte-order marks and deep nesting
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def as_dict(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def as_dicts(value: Json) -> list[Object]:
    """The objects in a list. A lone object counts as a list of one."""
    if isinstance(value, list):
        return [item for item in value if isinstance(item, dict)]
    return [value] if isinstance(value, dict) else []


def as_str(value: Json) -> str:
    return value if isinstance(value, str) else ""


def to_text(value: Json) -> str:
    """A string as it is, `None` as the empty string, and anything else as JSON text."""
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def load(value: Json) -> Json:
    """Decodes a string that is JSON text. Returns anything else as it is."""
    if not isinstance(value, str):
        return value
    try:
        parsed = DECODER.decode(value)
    except (ValueError, RecursionError):
        return value
    return value if is_too_deep(parsed) else parsed


def load_container(value: Json) -> Json:
    """Like `load`, but decodes only an object or an array, so that the text `42` stays text."""
    return load(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else value


def load_repr(value: Json) -> Json:
    """Like `load_container`, and also decodes the `repr` of a Python dict or list."""
    value = load_container(value)
    if not isinstance(value, str) or value[:1] not in ("{", "[") or len(value) > _MAX_REPR:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            return load(json.dumps(ast.literal_eval(value)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value


def load_dict(value: Json) -> Object:
    return as_dict(load_container(value))


def load_list(value: Json) -> list[Json]:
    value = load_container(value)
    return value if isinstance(value, list) else []


def load_dicts(value: Json) -> list[Object]:
    """The non-empty objects in an array."""
    return [item for item in map(load_dict, load_list(value)) if item]


def load_count(value: Json) -> int | None:
    """A number that is not negative, as an integer. OTLP writes its integers as text."""
    if type(value) is not int and type(value := load(value)) not in (int, float):
        return None
    return int(value) if 0 <= value < 2**53 else None


def get(owner: Object, *keys: str) -> Json:
    """The first of these members that is present and not null."""
    return next((owner[key] for key in keys if owner.get(key) is not None), None)


def get_dict(owner: Object, *keys: str) -> Object:
    return load_dict(get(owner, *keys))


def get_list(owner: Object, *keys: str) -> list[Json]:
    return load_list(get(owner, *keys))


def get_dicts(owner: Object, *keys: str) -> list[Object]:
    return load_dicts(get(owner, *keys))


def get_text(owner: Object, *keys: str) -> str | None:
    """The first of these members that is a non-empty string or an integer, as text."""
    for key in keys:
        value = owner.get(key)
        if (isinstance(value, str) and value) or type(value) is int:
            return encodable(str(value))
    return None


def with_prefix(owner: Object, prefix: str) -> Object:
    """The members whose keys start with the prefix, under the rest of their keys."""
    return {key[len(prefix) :]: value for key, value in owner.items() if key.startswith(prefix)}


def at(value: Json, *path: str | int) -> Json:
    """The part at a path, or `None`."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value


def put(value: Json, path: KeyPath, part: Json) -> Json:
    """A copy with `part` at the path, sharing all else. A `part` of `None` removes the member."""
    if not path:
        return part
    key = path[0]
    if isinstance(value, list) and str(key).isdecimal() and (index := int(key)) < len(value):
        return [*value[:index], put(value[index], path[1:], part), *value[index + 1 :]]
    copy = dict(as_dict(value))
    if part is None and (len(path) == 1 or key not in copy):
        copy.pop(str(key), None)
    else:
        copy[str(key)] = put(copy.get(str(key)), path[1:], part)
    return copy


def is_too_deep(value: Json) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            member
            for owner in level
            for member in (owner.values() if isinstance(owner, dict) else owner)
            if isinstance(member, dict | list)
        ]
        if not level:
            return False
    return True
