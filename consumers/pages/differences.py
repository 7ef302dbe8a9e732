"""Marks the words and fields in which two values differ, for showing them side by side.

Fields are compared by the verdict's own `json_diff`, but without `mask` and `ignore`, so the page
also marks differences that the settings tell the verdict to overlook.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import count, groupby
from typing import Literal, TypeAlias

from replay_engine.consumers.text import readable
from replay_engine.diffing.json_diff import ABSENT, json_diff, paired_items
from replay_engine.diffing.text import shared_start
from replay_engine.jsontext import Json, dumps, pointer
from replay_engine.rules import Rules

# Matching takes quadratic time. Longer texts are matched by line, or else marked as a whole.
_MAX_TOKENS = 1000
_CONTEXT = 90
_MAX_CHANGED_FIELDS = 60
_MAX_SAME_FIELDS = 12
_WORDS = re.compile(r"\w+|\s+|.")
_NO_RULES = Rules()


@dataclass(frozen=True, slots=True)
class TextSpan:
    """A stretch of one side's text. A `gap` is shared text far from any change, shown collapsed."""

    kind: Literal["same", "changed", "gap"]
    text: str


TextSpans: TypeAlias = tuple[TextSpan, ...]
_Paths: TypeAlias = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Field:
    """One leaf of two values. A side that lacks it is `None`."""

    path: str
    recorded: TextSpans | None
    candidate: TextSpans | None
    changed: bool
    candidate_path: str | None = None
    """Where it is in the candidate's value, whose list indexes may have shifted."""


@dataclass(frozen=True, slots=True)
class Fields:
    """The leaves to show, and how many changed and unchanged ones were left out."""

    shown: tuple[Field, ...] = ()
    more_changed: int = 0
    more_same: int = 0


def compare_words(recorded: str, candidate: str) -> tuple[TextSpans, TextSpans]:
    """Splits both texts into spans. Joining one side's spans gives its text again."""
    left: list[TextSpan] = []
    right: list[TextSpan] = []
    for same, old, new in _stretches(_WORDS.findall(recorded), _WORDS.findall(candidate)):
        left.append(TextSpan("same" if same else "changed", old))
        right.append(TextSpan("same" if same else "changed", new))
    return _with_gaps(left), _with_gaps(right)


def compare_fields(recorded: Json, candidate: Json) -> Fields:
    """The changed leaves of two values and their unchanged neighbours, in the recording's order."""
    shown: list[Field] = []
    seen = {True: 0, False: 0}
    for (path, moved), old, new, changed in _leaves(("", ""), recorded, candidate):
        seen[changed] += 1
        if seen[changed] <= (_MAX_CHANGED_FIELDS if changed else _MAX_SAME_FIELDS):
            shown.append(replace(_field(path, old, new, changed), candidate_path=moved))
    return Fields(
        tuple(shown),
        max(0, seen[True] - _MAX_CHANGED_FIELDS),
        max(0, seen[False] - _MAX_SAME_FIELDS),
    )


def unchanged(value: Json) -> TextSpans:
    """Spans for a value that is the same on both sides: its start, with the rest as a gap."""
    return _with_gaps([TextSpan("same", readable(value))])


def _field(path: str, old: Json, new: Json, changed: bool) -> Field:
    if not changed:
        return Field(path, unchanged(old), unchanged(new), changed)
    if isinstance(old, str) and isinstance(new, str):
        return Field(path, *compare_words(old, new), changed)

    def whole(value: Json) -> TextSpans | None:
        # As JSON, so that a change from "1" to 1 can be seen.
        return None if value is ABSENT else (TextSpan("changed", dumps(value)),)

    return Field(path, whole(old), whole(new), changed)


def _leaves(paths: _Paths, old: Json, new: Json) -> Iterator[tuple[_Paths, Json, Json, bool]]:
    """The changes that `json_diff` finds and the members around them, each with whether it changed.

    An unchanged member is one leaf, whatever it holds. The root is always opened, unless empty.
    """
    changed = any(json_diff(old, new, _NO_RULES))
    if isinstance(old, dict) and isinstance(new, dict) and (changed or (old and not paths[0])):
        for key in old | new:
            inner = pointer(paths[0], key), pointer(paths[1], key)
            yield from _leaves(inner, old.get(key, ABSENT), new.get(key, ABSENT))
    elif isinstance(old, list) and isinstance(new, list) and (changed or (old and not paths[0])):
        new_indexes = count()
        for index, before, after in paired_items(old, new, _NO_RULES):
            moved = index if after is ABSENT else next(new_indexes)
            yield from _leaves((pointer(paths[0], index), pointer(paths[1], moved)), before, after)
    else:
        yield paths, old, new, changed


def _stretches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[bool, str, str]]:
    """Splits two token lists into stretches, as (is shared, recorded text, candidate text)."""
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    yield True, "".join(old[:head]), "".join(old[:head])
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(left), len(right)) <= _MAX_TOKENS:
        yield from _matched(left, right)
    else:
        yield from _by_lines("".join(left), "".join(right))
    yield True, "".join(old[len(old) - tail :]), "".join(old[len(old) - tail :])


def _by_lines(old: str, new: str) -> Iterator[tuple[bool, str, str]]:
    left, right = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if max(len(left), len(right)) > _MAX_TOKENS:
        yield False, old, new
        return
    for same, before, after in _matched(left, right):
        words = _WORDS.findall(before), _WORDS.findall(after)
        if same or max(map(len, words)) > _MAX_TOKENS:
            yield same, before, after
        else:
            yield from _matched(*words)


def _matched(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[bool, str, str]]:
    opcodes = SequenceMatcher(str.isspace, old, new, autojunk=False).get_opcodes()
    for at, (tag, old_from, old_to, new_from, new_to) in enumerate(opcodes):
        before, after = "".join(old[old_from:old_to]), "".join(new[new_from:new_to])
        # A stray "the" or comma shared by two different sentences only breaks up the marking.
        stray = 0 < at < len(opcodes) - 1 and len(before) <= 5
        yield tag == "equal" and not stray, before, after


def _with_gaps(spans: Sequence[TextSpan]) -> TextSpans:
    """Merges neighbouring spans of one kind, and turns the middle of a long shared one to a gap."""
    # An empty changed span is where the other side inserted text, so it keeps its context too.
    present = (span for span in spans if span.text or span.kind == "changed")
    merged = [
        TextSpan(kind, "".join(span.text for span in run))
        for kind, run in groupby(present, key=lambda span: span.kind)
    ]
    result: list[TextSpan] = []
    for at, span in enumerate(merged):
        start = _CONTEXT if at > 0 or len(merged) == 1 else 0
        end = len(span.text) - (_CONTEXT if at < len(merged) - 1 else 0)
        if span.kind == "same" and end - start > _CONTEXT:
            text = span.text
            # A gap starts and ends between words, where there are any.
            start = max(text.find(" ", start, start + 20), start) if start else 0
            end = text.rfind(" ", end - 20, end) + 1 or end if end < len(text) else end
            result += TextSpan("same", text[:start]), TextSpan("gap", text[start:end])
            result.append(TextSpan("same", text[end:]))
        else:
            result.append(span)
    return tuple(span for span in result if span.text)
