"""Reorders the lists of a request whose order means nothing: tools, and a schema's `required`.

Agents and frameworks build these from sets, so their order can differ in each process.
"""

from collections.abc import Iterable

from replay_engine.jsontext import Json, dumps, pointer
from replay_engine.providers.formats import CONVERSATION
from replay_engine.providers.tolerant_json import as_str, at

_UNORDERED = ("tools", "functions", "functionDeclarations", "function_declarations", "required")
_NAMES = (("name",), ("function", "name"), ("custom", "name"), ("toolSpec", "name"), ("type",))


def in_order_of(model: Json, body: Json) -> Json:
    """The body with those lists in the order that they have in `model`, and otherwise by name."""
    if not isinstance(body, dict):
        return body
    return {
        key: member if key in CONVERSATION else _ordered(at(model, key), member, key)
        for key, member in body.items()
    }


def _ordered(model: Json, node: Json, key: str) -> Json:
    if isinstance(node, dict):
        return {name: _ordered(at(model, name), member, name) for name, member in node.items()}
    if not isinstance(node, list):
        return node
    if key not in _UNORDERED:
        return [_ordered(at(model, index), item, "") for index, item in enumerate(node)]
    known = {_name(item): item for item in model} if isinstance(model, list) else {}
    places = {name: place for place, name in enumerate(known)}
    items = sorted(node, key=lambda item: (places.get(_name(item), len(places)), _name(item)))
    return [_ordered(known.get(_name(item)), item, "") for item in items]


def reordered_list(old: Json, new: Json, path: str = "") -> str | None:
    """The pointer of the first such list that two bodies order differently."""
    pairs: Iterable[tuple[str | int, Json]] = ()
    if isinstance(old, dict):
        pairs = ((key, member) for key, member in old.items() if path or key not in CONVERSATION)
    elif isinstance(old, list) and isinstance(new, list):
        before, after = list(map(_name, old)), list(map(_name, new))
        if path.rpartition("/")[2] in _UNORDERED and before != after:
            return path if sorted(before) == sorted(after) else None
        pairs = enumerate(old)
    found = (reordered_list(member, at(new, key), pointer(path, key)) for key, member in pairs)
    return next(filter(None, found), None)


def _name(item: Json) -> str:
    if not isinstance(item, dict):
        return item if isinstance(item, str) else dumps(item)
    return next(filter(None, (as_str(at(item, *path)) for path in _NAMES)), " ".join(item))
