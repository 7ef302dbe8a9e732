"""Turns Python values into plain JSON with their types beside it. `decode` is the way back."""

import base64
import dataclasses
import datetime as dt
import math
import sys
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property
from pathlib import PurePath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID

from replay_engine.capture.project import is_users_class
from replay_engine.jsontext import Json, dumps, pointer, with_texts
from replay_engine.stored import OPAQUE, Raised, Stored

MAX_DEPTH = 100

_PLAIN = (str, bool, type(None))
_BASES: tuple[Any, ...] = (str, int, float, list, dict)
_MAX_INT_BITS = 14_000  # Python refuses to print much longer integers
_COLLECTIONS: dict[type, str] = {tuple: "tuple", set: "set", frozenset: "frozenset", deque: "deque"}
_MAPPINGS: dict[type, str] = {
    OrderedDict: "ordered",
    Counter: "counter",
    defaultdict: "default",
    ChainMap: "chain",
}
# Classes of frameworks that are plain data but no dataclasses, as (package, class).
_RECORDS = {("langgraph", "Item"), ("langgraph", "SearchItem"), ("langgraph", "Send")}
_SCALARS: tuple[tuple[type, str, Callable[[Any], Json]], ...] = (
    (bytes, "bytes", lambda value: base64.b64encode(value).decode()),
    (bytearray, "bytearray", lambda value: base64.b64encode(value).decode()),
    (Decimal, "decimal", str),
    (dt.datetime, "datetime", dt.datetime.isoformat),
    (dt.date, "date", dt.date.isoformat),
    (dt.time, "time", dt.time.isoformat),
    (dt.timedelta, "timedelta", lambda value: [value.days, value.seconds, value.microseconds]),
    (UUID, "uuid", str),
    (PurePath, "path", str),
    (Fraction, "fraction", str),
    (complex, "complex", str),
)
_answers: dict[type, Callable[[Any], object]] = {}


def store(value: object) -> Stored:
    """A snapshot of the value. Never raises: a part that cannot be stored is marked as lost."""
    if type(value) in _PLAIN:
        return Stored(value)
    return _Encoder().snapshot(value)


def store_output(value: object) -> Stored:
    """`store` for what an agent returns or yields. A framework's result is stored as its answer."""
    if type(value) in _PLAIN:
        return Stored(value)
    return _OutputEncoder().snapshot(value)


def compare_as(kind: type, answer: Callable[[Any], object]) -> None:
    """Says what is stored and compared when an agent returns or yields an object of this class.

    A framework's result holds ids, timings and live objects, which differ in every run.
    """
    _answers[kind] = answer


def store_arguments(arguments: object) -> tuple[Stored, dict[str, Stored]]:
    """`store`, and by pointer the attributes that its snapshot leaves out, such as private ones."""
    encoder = _Encoder()
    stored = encoder.snapshot(arguments)
    hidden = ((path, _hidden_attributes(value)) for path, value in encoder.objects.items())
    return stored.with_sorted_pairs(), {path: store(found) for path, found in hidden if found}


def attributes_of(value: object) -> dict[str, Any]:
    """What an object holds in its `__dict__`, its slots and pydantic's private attributes."""
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            if isinstance(member, MemberDescriptorType) and base.__module__ != "builtins":
                with suppress(AttributeError):  # It is not set.
                    found[name] = member.__get__(value)
    private = found.get("__pydantic_private__") or {}
    return {name: one for name, one in found.items() if not name.startswith("__")} | private


def store_error(error: BaseException) -> Raised:
    """A snapshot of an exception: its classes, message, `args` and attributes."""
    name, message, classes, *parts = _error_parts(error).values()
    args, attributes = (_ErrorEncoder().snapshot(part) for part in parts)
    return Raised(name, message, tuple(classes), args, attributes)


def is_model(kind: type) -> bool:
    """Whether the class is a pydantic model, without importing pydantic to ask."""
    main = sys.modules.get("pydantic.main")
    return main is not None and issubclass(kind, main.BaseModel)


def is_textual(kind: type) -> bool:
    """Whether the class is an IP address or URL type, which `kind(str(value))` rebuilds."""
    return kind.__module__ in ("ipaddress", "pydantic.networks", "pydantic_core._pydantic_core")


def slots_of(kind: type) -> list[str]:
    """The field names of a framework's class that is listed in `_RECORDS`. Empty for any other."""
    if (kind.__module__.partition(".")[0], kind.__name__) not in _RECORDS:
        return []
    return [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]


class _Encoder:
    def __init__(self) -> None:
        self.types: dict[str, str] = {}
        self.objects: dict[str, Any] = {}
        """By path, the values that were neither a plain list nor a plain dict."""
        self._enclosing: set[int] = set()

    def snapshot(self, value: object) -> Stored:
        return Stored(self.write(value, ""), self.types)

    def write(self, value: Any, path: str) -> Json:
        kind = type(value)
        if kind in _PLAIN or (kind is int and value.bit_length() < _MAX_INT_BITS):
            return value
        if kind is float:
            return value if math.isfinite(value) else self._typed(path, "float", repr(value))
        if id(value) in self._enclosing:
            return self._lost(path, "a value that contains itself")
        if len(self._enclosing) >= MAX_DEPTH:
            return self._lost(path, f"a value nested deeper than {MAX_DEPTH} levels")
        self._enclosing.add(id(value))
        try:
            return self._compound(value, kind, path)
        except Exception:
            return self._lost(path, kind.__name__)
        finally:
            self._enclosing.discard(id(value))

    def _compound(self, value: Any, kind: type, path: str) -> Json:
        name = kind.__name__
        if kind is list:
            return self._items(value, path)
        if kind is dict:
            return self._mapping(value, path)
        self.objects[path] = value
        if kind in _COLLECTIONS:
            if isinstance(value, set | frozenset):
                value = sorted(value, key=lambda item: dumps(store(item).value))
            return self._typed(path, _COLLECTIONS[kind], self._items(value, path))
        if isinstance(value, Enum):
            return self._typed(path, f"enum:{name}", store(value.value).value)
        if is_model(kind):
            held = vars(value)
            fields = {field: held[field] for field in type(value).model_fields if field in held}
            unset = ",".join(field for field in fields if field not in value.model_fields_set)
            members = self._members(fields | (value.model_extra or {}), path)
            return self._typed(path, f"object:{name};{unset}".rstrip(";"), members)
        if dataclasses.is_dataclass(kind):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
            derived = getattr(value, "__dict__", {}).items()  # by `__post_init__`, say
            fields |= {k: v for k, v in derived if k not in fields and not _is_private(kind, k)}
            return self._typed(path, f"object:{name}", self._members(fields, path))
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self._typed(path, f"object:{name}", self._members(value._asdict(), path))
        if slots := slots_of(kind):
            fields = {slot: getattr(value, slot) for slot in slots}
            return self._typed(path, f"object:{name}", self._members(fields, path))
        if kind is SimpleNamespace:
            return self._typed(path, "namespace", self._members(vars(value), path))
        if kind in _MAPPINGS and all(type(key) is str for key in value):
            return self._typed(path, _mapping_type(value), self._members(value, path))
        for base, tag, encode in _SCALARS:
            if isinstance(value, base):
                zone = getattr(getattr(value, "tzinfo", None), "key", None)
                return self._typed(path, f"{tag}:{zone}" if zone else tag, encode(value))
        if is_textual(kind):
            return self._typed(path, f"subclass:{name}", str(value))
        for base in _BASES:
            if isinstance(value, base) and kind is not int:
                plain = self.write(str.__str__(value) if base is str else base(value), path)
                return plain if path in self.types else self._typed(path, f"subclass:{name}", plain)
        return self._lost(path, name)

    def _items(self, items: Any, path: str) -> list[Json]:
        return [
            item if type(item) in _PLAIN else self.write(item, f"{path}/{index}")
            for index, item in enumerate(items)
        ]

    def _members(self, members: Mapping[str, Any], path: str) -> dict[str, Json]:
        return {
            key: item if type(item) in _PLAIN else self.write(item, pointer(path, key))
            for key, item in list(members.items())
        }

    def _mapping(self, mapping: dict[Any, Any], path: str) -> Json:
        if all(type(key) is str for key in mapping):
            return self._members(mapping, path)
        return self._typed(path, "pairs", self._items(map(list, list(mapping.items())), path))

    def _typed(self, path: str, tag: str, value: Json) -> Json:
        self.types[path] = tag
        return value

    def _lost(self, path: str, what: str) -> str:
        # Not the repr, which may be slow, may hold a password, and differs from run to run.
        self.types[path] = OPAQUE + what
        return f"<{what}>"


class _OutputEncoder(_Encoder):
    def _compound(self, value: Any, kind: type, path: str) -> Json:
        for base in kind.__mro__ if _answers else ():
            if base in _answers:
                return self.write(_answers[base](value), path)
        return super()._compound(value, kind, path)


def _hidden_attributes(value: Any) -> dict[str, Any]:
    kind = type(value)
    if isinstance(value, Enum) or not is_users_class(kind):
        return {}
    if is_model(kind):
        found = value.__pydantic_private__ or {}
    elif dataclasses.is_dataclass(kind):
        fields = {field.name for field in dataclasses.fields(kind)}
        found = {k: v for k, v in attributes_of(value).items() if k[0] == "_" and k not in fields}
    elif isinstance(value, (*_BASES, tuple, *(base for base, _, _ in _SCALARS))):
        found = {k: v for k, v in attributes_of(value).items() if not _is_cache(kind, k)}
    else:
        return {}  # It is lost as a whole.
    from replay_engine.providers.credentials import names_credential

    return {name: one for name, one in found.items() if not names_credential(name)}


def _is_cache(kind: type, name: str) -> bool:
    """Whether an attribute is a cached property, or belongs to a library's base class."""
    owners = [base for base in kind.__mro__ if name in vars(base)]
    return bool(owners) and (
        isinstance(vars(owners[0])[name], cached_property) or not is_users_class(owners[0])
    )


def _mapping_type(mapping: Any) -> str:
    if type(mapping) is not defaultdict:
        return _MAPPINGS[type(mapping)]
    if mapping.default_factory not in (list, dict, set, int, float, str):
        raise TypeError("the default factory cannot be stored")
    return f"default:{mapping.default_factory.__name__}"


def _is_private(kind: type, name: str) -> bool:
    """Whether an attribute is internal to the object, such as `_cache` or a cached property."""
    return name.startswith("_") or hasattr(kind, name)


class _ErrorEncoder(_Encoder):
    """Also stores what exceptions commonly hold: other exceptions, and HTTP responses."""

    def snapshot(self, value: object) -> Stored:
        from replay_engine.providers import clean_text

        stored = super().snapshot(value)
        # HTTP errors quote the URL, key and all.
        return Stored(with_texts(stored.value, clean_text), stored.types)

    def _compound(self, value: Any, kind: type, path: str) -> Json:
        if isinstance(value, BaseException):
            return self._typed(path, "exception", self._members(_error_parts(value), path))
        if kind.__name__ == "Response" and isinstance(value.status_code, int):
            parts = {"status_code": value.status_code, "text": _text(value), "truth": bool(value)}
            return self._typed(path, "response", parts)
        return super()._compound(value, kind, path)


def _text(response: Any) -> str | None:
    from replay_engine.providers.credentials import without_echoes

    # Reading a body that the agent has not read would take it from the agent.
    if not isinstance(vars(response).get("_content"), bytes):
        return None
    request = response.request
    url, headers = (str(request.url), request.headers) if request else ("", {})
    return without_echoes(response.text.encode(errors="replace"), url, headers).decode()


def _error_parts(error: BaseException) -> dict[str, Any]:
    from replay_engine.providers import clean_text

    try:
        message = clean_text(str(error))
    except Exception:
        message = ""
    attributes = {name: value for name, value in vars(error).items() if name != "__notes__"}
    if isinstance(error, OSError) and error.filename is not None:
        attributes["filename"] = error.filename
    if error.__cause__ is not None:
        attributes["__cause__"] = error.__cause__
    if hasattr(error, "from_exception_data"):
        invalid: Any = error
        attributes["__errors__"] = [invalid.title, invalid.errors(include_url=False)]
    return {
        "name": type(error).__name__,
        "message": message,
        "classes": [f"{base.__module__}:{base.__qualname__}" for base in type(error).__mro__[:-1]],
        "args": list(error.args),
        "attributes": attributes,
    }
