"""The project's one JSON diff, with the helpers that work on its values and paths."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import Enum
from itertools import count, zip_longest
from typing import NamedTuple

from replay_engine.jsontext import Json, pointer
from replay_engine.rules import Rules


class _Absent(Enum):
    ABSENT = "absent"


ABSENT = _Absent.ABSENT
"""The value of a member that one side lacks, which is not the same as `null`."""

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_NO_RULES = Rules()


class Change(NamedTuple):
    """One field that differs. A list index in `path` is the recording's, unless it was added."""

    path: str
    recorded: Json
    candidate: Json


def without_ignored(value: Json, ignore: tuple[str, ...]) -> Json:
    return _NO_RULES.normalised(value, ignore) if ignore else value


def json_diff(recorded: Json, candidate: Json, rules: Rules, path: str = "") -> Iterator[Change]:
    """Lazily yields the fields in which two values differ, each with its JSON Pointer.

    Key order, text under `rules.mask` and `1` against `1.0` are no change, but `true` against `1`
    is. Ignored paths are for the caller to remove. Raises `RecursionError` on very deep values.
    """
    if isinstance(recorded, dict) and isinstance(candidate, dict):
        for key in recorded | candidate:
            before, after = recorded.get(key, ABSENT), candidate.get(key, ABSENT)
            if not _same(before, after):
                yield from json_diff(before, after, rules, pointer(path, key))
    elif isinstance(recorded, list) and isinstance(candidate, list):
        for index, before, after in _unequal_items(recorded, candidate, rules):
            yield from json_diff(before, after, rules, pointer(path, index))
    elif isinstance(recorded, str) and isinstance(candidate, str):
        if recorded != candidate and rules.masked(recorded) != rules.masked(candidate):
            yield Change(path, recorded, candidate)
    elif not _same_scalar(recorded, candidate):
        yield Change(path, recorded, candidate)


def paired_items(
    recorded: list[Json], candidate: list[Json], rules: Rules
) -> Iterator[tuple[int, Json, Json]]:
    """Every item of two lists, paired as `json_diff` compares them, with the index of its path.

    Lists of one length are paired by position. Others are aligned by content, so that an inserted
    item faces `ABSENT` and does not shift the items after it.
    """
    if len(recorded) == len(candidate):
        return zip(count(), recorded, candidate)
    old, new = ([rules.masked(_sorted_json(i)) for i in side] for side in (recorded, candidate))
    # A mask may hide more of an item's JSON than of its text, so "equal" stretches are kept too.
    return (
        ((other_start if before is ABSENT else start) + offset, before, after)
        for _, start, end, other_start, other_end in SequenceMatcher(None, old, new).get_opcodes()
        for offset, (before, after) in enumerate(
            zip_longest(recorded[start:end], candidate[other_start:other_end], fillvalue=ABSENT)
        )
    )


def has_path(value: Json, path: str) -> bool:
    """Whether a JSON Pointer leads to something in the value."""
    for part in path.split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return False
    return True


def is_within(path: str, parent: str) -> bool:
    """Whether a JSON Pointer equals `parent` or points inside it."""
    return path == parent or path.startswith(parent + "/")


def similarity(recorded: Json, candidate: Json) -> int:
    """How many arguments two calls have in common."""
    if not isinstance(recorded, dict) or not isinstance(candidate, dict):
        return 0
    return sum(_same(value, candidate.get(key, ABSENT)) for key, value in recorded.items())


def _same(recorded: Json, candidate: Json) -> bool:
    """A fast test of equality. It ignores masks, so `False` does not prove a change."""
    if recorded != candidate:
        return False
    if isinstance(recorded, dict | list):
        # In Python `True == 1`, so the JSON texts are compared too.
        return _sorted_json(recorded) == _sorted_json(candidate)
    return _same_scalar(recorded, candidate)


def _same_scalar(recorded: Json, candidate: Json) -> bool:
    if isinstance(recorded, bool) != isinstance(candidate, bool):
        return False
    both_nan = recorded != recorded and candidate != candidate
    return bool(recorded == candidate or both_nan)


def _unequal_items(
    recorded: list[Json], candidate: list[Json], rules: Rules
) -> Iterator[tuple[int, Json, Json]]:
    """`paired_items` without the pairs that are plainly the same."""
    pairs = paired_items(recorded, candidate, rules)
    if len(recorded) != len(candidate):
        return (pair for pair in pairs if not _same(pair[1], pair[2]))
    # One check of all the items that `==` accepts is much faster than one for each.
    equal = [pair for pair in zip(recorded, candidate, strict=True) if pair[0] == pair[1]]
    same = _same([before for before, _ in equal], [after for _, after in equal])
    return (pair for pair in pairs if pair[1] != pair[2]) if same else pairs
