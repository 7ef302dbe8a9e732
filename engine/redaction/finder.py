"""Finds the secrets in one run's JSON and text, by path, by pattern or by a user's function."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import TypeAlias, TypeVar
from urllib.parse import unquote

from replay_engine.capture.boundary import in_scope
from replay_engine.jsontext import Json
from replay_engine.settings import Redact
from replay_engine.stored import REDACTED

Replacement: TypeAlias = tuple[int, int, str]
"""The start and end of a part of a text, and what replaces it."""
_Keys: TypeAlias = tuple[str, ...]
"""The keys that lead to a value."""

_T = TypeVar("_T")

_SHORTEST_KNOWN = 4
"""A shorter secret is hidden only under its path, as it would occur elsewhere by chance."""

_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_STRING = r'"(?:[^"\\]|\\.)*+"'
_QUOTED = rf"{_STRING}|'(?:[^'\\]|\\.)*+'"
_JSON_TOKEN = re.compile(rf"({_STRING})(\s*:)?|({_NUMBER})|([\[{{])|([\]}}])")
_ENCODED = re.compile(r"[\w.~+%-]+")
# Limits that keep the search for a redact function's replacements linear in the text's length.
_ANCHOR = 12  # equal characters that show that the two texts are in step again
_MAX_REPLACEMENT = 200
_MAX_SECRET = 1 << 14
_MAX_DIFF_WORDS = 400
_WORD = re.compile(r"\w+|\W")


class SecretFinder:
    """Holds one run's secrets. A value found under a path is hidden in all later text too."""

    def __init__(
        self,
        key: bytes,
        redact: Redact,
        functions: Sequence[Callable[[str], str]],
        found_late: Mapping[str, int],
    ) -> None:
        self.found_late = dict(found_late)
        """The length, by placeholder, of each secret that was stored before it was known."""
        self._key, self._functions = key, functions
        self._paths = [
            tuple(p for p in path.split(".") if not p.isdigit()) for path in redact.paths
        ]
        self._patterns = [re.compile(pattern) for pattern in redact.patterns]
        self._known: dict[str, str] = {}
        self._known_regex: re.Pattern[str] | None = None
        self._cache: dict[str, list[Replacement]] = {}
        self._earlier_texts: set[str] = set()
        self._current_texts: set[str] = set()
        names = "|".join(re.escape(path[0]) for path in self._paths if len(path) == 1)
        self._printed_field = names and re.compile(
            rf"""(['"])(?:{names})\1:\s*({_QUOTED}|{_NUMBER})|\b(?:{names})=({_QUOTED})"""
        )

    def redact_event(self, redact: Callable[[], _T]) -> _T:
        """Runs `redact`, and again if it learned a secret that may occur earlier in the event."""
        while True:
            known = len(self._known)
            self._current_texts.clear()
            result = redact()
            if len(self._known) == known:
                self._earlier_texts |= self._current_texts
                return result

    def value(self, value: Json, keys: _Keys = ()) -> Json:
        """A JSON value with its secrets replaced. A secret number becomes a string."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and self._is_field(keys, value[0]):
                return [value[0], self.value(value[1], (*keys, value[0]))]
            return [self.value(item, keys) for item in value]
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        hidden = self._scalar(text, keys, is_number=not isinstance(value, str))
        return value if hidden == text else hidden

    def text(self, text: str) -> str:
        return apply_replacements(text, self.spans(text))

    def spans(self, text: str) -> list[Replacement]:
        """The secrets in a text, in order and not overlapping."""
        spans = self._cache.get(text)
        if spans is None:
            known = len(self._known)
            spans = list(self._in_json(text)) if _is_json(text) else self._in_prose(text)
            if len(self._known) == known:
                self._cache[text] = spans
        if self._paths:
            self._current_texts.add(apply_replacements(text, spans))
        return spans

    def _scalar(self, text: str, keys: _Keys, *, is_number: bool) -> str:
        if self._is_under_path(keys):
            return self._hide(text)
        spans = self.spans(text)
        # The digits after a point are noise, which a pattern for card numbers often matches.
        if is_number and spans and 0 <= text.find(".") < spans[0][0]:
            return text
        return apply_replacements(text, spans)

    def _placeholder(self, secret: str) -> str:
        digest = hmac.digest(self._key, secret.encode(errors="surrogatepass"), "sha256")
        return f"[redacted:{digest[:8].hex()}]"

    def _is_field(self, keys: _Keys, name: str) -> bool:
        """Whether a pair that starts with this name is a field, as in a list of items."""
        return self._is_under_path((*keys, name)) and not self._is_under_path(keys)

    def _is_under_path(self, keys: _Keys) -> bool:
        """A path matches at any depth, and covers all that lies below it."""
        return any(
            all(part in (key, "*") for part, key in zip(path, keys[start:], strict=False))
            for path in self._paths
            for start in range(len(keys) - len(path) + 1)
        )

    def _hide(self, secret: str) -> str:
        if REDACTED.fullmatch(secret):
            if secret in self.found_late and secret not in self._known.values():
                self._recover(secret)
            return secret
        if not secret:
            return secret
        placeholder = self._placeholder(secret)
        if len(secret) >= _SHORTEST_KNOWN and secret not in self._known:
            if any(secret in text for text in self._earlier_texts):
                self.found_late[placeholder] = len(secret)
            self._remember(secret, placeholder)
        return placeholder

    def _recover(self, placeholder: str) -> None:
        """In a replay, searches earlier text for the secret that the recording learned here."""
        size = self.found_late[placeholder]
        for text in self._earlier_texts:
            for start in range(len(text) - size + 1):
                if self._placeholder(secret := text[start : start + size]) == placeholder:
                    self._remember(secret, placeholder)
                    return

    def _remember(self, secret: str, placeholder: str) -> None:
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]):
            self._known.setdefault(form, placeholder)
        self._known_regex = None
        self._cache.clear()

    def _in_json(self, text: str) -> Iterator[Replacement]:
        """The secrets in JSON text. It works on tokens, so that the text keeps its layout."""
        keys: list[str | None] = []
        for token in _JSON_TOKEN.finditer(text):
            string, colon, number, opens, _ = token.groups()
            if not string and not number:
                keys = [*keys, None] if opens else keys[:-1]
                continue
            value = json.loads(string) if string else number
            if colon:
                keys[-1] = value
            path = () if colon else tuple(key for key in keys if key is not None)
            if (hidden := self._scalar(value, path, is_number=not string)) != value:
                literal = json.dumps(hidden, ensure_ascii=text.isascii())
                yield token.start(), token.start() + len(string or number), literal

    def _in_prose(self, text: str) -> list[Replacement]:
        spans = list(self._in_printed_fields(text))
        plain = [found.span() for pattern in self._patterns for found in pattern.finditer(text)]
        for function in self._functions:
            with in_scope(None):  # what the function calls is not a step of the run
                redacted = function(text)
            # The function's own replacement is not used, because `***` would hide differences.
            plain += _replaced_ranges(text, redacted) if redacted != text else ()
        if "%" in text:
            plain += (
                found.span()
                for found in _ENCODED.finditer(text)
                if (decoded := unquote(found[0])) != found[0]
                and "%" not in decoded
                and self._in_prose(decoded)
            )
        if self._known:
            found = self._known_pattern().finditer(text)
            spans += [(*each.span(), self._known[each[0]]) for each in found]
        kept = [found.span() for found in REDACTED.finditer(text)]
        spans += [(start, end, "") for start, end in plain if start < end]
        return [
            (start, end, new or self._placeholder(text[start:end]))
            for start, end, new in _merge_overlaps(_outside(spans, kept))
        ]

    def _in_printed_fields(self, text: str) -> Iterator[Replacement]:
        """The secret fields of a dictionary or an object that was printed into prose."""
        for found in self._printed_field.finditer(text) if self._printed_field else ():
            group = 2 if found[2] else 3
            literal = found[group]
            quote = literal[0] if literal[0] in "'\"" else found[1]
            secret = literal[1:-1] if literal[0] in "'\"" else literal
            hidden = self._known.get(secret) or self._hide(secret)
            if hidden != secret:
                yield *found.span(group), f"{quote}{hidden}{quote}"

    def _known_pattern(self) -> re.Pattern[str]:
        if self._known_regex is None:
            forms = "|".join(map(re.escape, sorted(self._known, key=len, reverse=True)))
            # Not inside a longer word or number; an escaped line break is no part of one.
            edge = r"(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9])|(?<=\\[nrt]))"
            self._known_regex = re.compile(f"{edge}(?:{forms}){edge}")
        return self._known_regex


def apply_replacements(text: str, spans: Iterable[Replacement]) -> str:
    parts: list[str] = []
    done = 0
    for start, end, new in spans:
        parts += (text[done:start], new)
        done = end
    return "".join([*parts, text[done:]]) if parts else text


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _outside(
    spans: Iterable[Replacement], kept: Sequence[tuple[int, int]]
) -> Iterator[Replacement]:
    """The parts of the spans that do not lie in a placeholder."""
    for start, end, new in spans:
        for kept_start, kept_end in kept:
            if kept_start < end and start < kept_end:
                if start < kept_start:
                    yield start, kept_start, ""
                start, new = kept_end, ""
        if start < end:
            yield start, end, new


def _merge_overlaps(spans: Iterable[Replacement]) -> list[Replacement]:
    merged: list[Replacement] = []
    for start, end, new in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not merged or start >= merged[-1][1]:
            merged.append((start, end, new))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end, ""
    return merged


def _replaced_ranges(text: str, redacted: str) -> Iterator[tuple[int, int]]:
    """The parts of a text that a redact function replaced. In doubt it takes more, not less."""
    at = other = 0
    while text[at : at + 1] or redacted[other : other + 1]:
        same = _common_length(text, at, redacted, other)
        if at + same == len(text):
            return
        # A word is replaced whole, even if the replacement happens to begin as it does.
        while same and text[at + same - 1].isalnum() and text[at + same].isalnum():
            same -= 1
        at, other = at + same, other + same
        end, other_end = _next_match(text, at, redacted, other)
        for start, stop in _diff_words(text[at:end], redacted[other:other_end]):
            yield at + start, at + stop
        at, other = end, other_end


def _common_length(text: str, at: int, redacted: str, other: int) -> int:
    same, size = 0, 1024
    while size:
        piece = text[at + same : at + same + size]
        if piece and redacted.startswith(piece, other + same):
            same += len(piece)
        else:
            size //= 4
    return same


def _next_match(text: str, at: int, redacted: str, other: int) -> tuple[int, int]:
    """The nearest positions after these from which the two texts are equal again."""
    best, cost = (len(text), len(redacted)), _MAX_SECRET
    for skipped in range(min(_MAX_REPLACEMENT, len(redacted) - other - _ANCHOR + 1)):
        if skipped >= cost:
            break
        anchor = redacted[other + skipped : other + skipped + _ANCHOR]
        found = text.find(anchor, at + (skipped == 0), at + cost - skipped + _ANCHOR)
        if found >= 0 and not text[max(found - 1, 0) : found + 1].isalnum():
            best, cost = (found, other + skipped), found - at + skipped
    return best


def _diff_words(text: str, redacted: str) -> list[tuple[int, int]]:
    longest = 20 * _MAX_DIFF_WORDS
    words, others = _WORD.findall(text[:longest]), _WORD.findall(redacted[:longest])
    if max(len(words), len(others)) > _MAX_DIFF_WORDS or len(text) > longest:
        return [(0, len(text))]
    offsets = [0, *accumulate(map(len, words))]
    edits = SequenceMatcher(None, words, others, autojunk=False).get_opcodes()
    return [(offsets[start], offsets[end]) for edit, start, end, _, _ in edits if edit != "equal"]
