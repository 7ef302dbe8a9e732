"""Finds the secrets in one run's JSON and text."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar
from urllib.parse import unquote

from replay_engine.capture.boundary import in_scope
from replay_engine.jsontext import Json
from replay_engine.redaction.edits import replaced_stretches
from replay_engine.settings import Redact

Replacement: TypeAlias = tuple[int, int, str]
"""The start and end of a stretch of text, and what replaces it."""
Trail: TypeAlias = tuple[str, ...]
"""The keys that lead to a value."""

_T = TypeVar("_T")

PLACEHOLDER = re.compile(r"\[redacted:[0-9a-f]{16}\]")
SHORTEST_FOLLOWED = 4
"""A shorter value is too likely to occur by chance to be hidden wherever it occurs."""

_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_STRING = r'"(?:[^"\\]|\\.)*+"'
_QUOTED = rf"{_STRING}|'(?:[^'\\]|\\.)*+'"
_JSON_TOKEN = re.compile(rf"({_STRING})(\s*:)?|({_NUMBER})|([\[{{])|([\]}}])")
_ENCODED = re.compile(r"[\w.~+%-]+")


class SecretFinder:
    """A value found under a path is followed: it is hidden in all later text of the run too."""

    def __init__(
        self,
        key: bytes,
        redact: Redact,
        functions: Sequence[Callable[[str], str]],
        early: Mapping[str, int],
    ) -> None:
        self.early = dict(early)
        """The length of each followed value that had been stored as plain text before."""
        self._key, self._functions = key, functions
        self._paths = [
            tuple(p for p in path.split(".") if not p.isdigit()) for path in redact.paths
        ]
        self._patterns = [re.compile(pattern) for pattern in redact.patterns]
        self._followed: dict[str, str] = {}
        self._following: re.Pattern[str] | None = None
        self._cache: dict[str, list[Replacement]] = {}
        self._stored: set[str] = set()
        self._passing: set[str] = set()
        names = "|".join(re.escape(path[0]) for path in self._paths if len(path) == 1)
        self._printed = names and re.compile(
            rf"""(['"])(?:{names})\1:\s*({_QUOTED}|{_NUMBER})|\b(?:{names})=({_QUOTED})"""
        )

    def whole(self, redact: Callable[[], _T]) -> _T:
        """Redacts one event, again if that revealed a value which occurs earlier in it."""
        while True:
            followed = len(self._followed)
            self._passing.clear()
            result = redact()
            if len(self._followed) == followed:
                self._stored |= self._passing
                return result

    def value(self, value: Json, trail: Trail = ()) -> Json:
        """A JSON value with its secrets replaced. A number that is one becomes text."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item, (*trail, key)) for key, item in value.items()}
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and self._is_field(trail, value[0]):
                return [value[0], self.value(value[1], (*trail, value[0]))]
            return [self.value(item, trail) for item in value]
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        hidden = self._scalar(text, trail, is_number=not isinstance(value, str))
        return value if hidden == text else hidden

    def text(self, text: str) -> str:
        return replaced(text, self.spans(text))

    def spans(self, text: str) -> list[Replacement]:
        """The secrets in a text, in order and not overlapping."""
        spans = self._cache.get(text)
        if spans is None:
            followed = len(self._followed)
            spans = list(self._in_json(text)) if _is_json(text) else self._in_prose(text)
            if len(self._followed) == followed:
                self._cache[text] = spans
        if self._paths:
            self._passing.add(replaced(text, spans))
        return spans

    def _scalar(self, text: str, trail: Trail, *, is_number: bool) -> str:
        if self._is_under_path(trail):
            return self._hide(text)
        spans = self.spans(text)
        # The digits after a point are noise, which a pattern for card numbers often matches.
        if is_number and spans and 0 <= text.find(".") < spans[0][0]:
            return text
        return replaced(text, spans)

    def _placeholder(self, secret: str) -> str:
        digest = hmac.digest(self._key, secret.encode(errors="surrogatepass"), "sha256")
        return f"[redacted:{digest[:8].hex()}]"

    def _is_field(self, trail: Trail, name: str) -> bool:
        """Whether a pair that starts with this name is a field, as in a list of items."""
        return self._is_under_path((*trail, name)) and not self._is_under_path(trail)

    def _is_under_path(self, trail: Trail) -> bool:
        """A path matches at any depth, and covers all that lies below it."""
        return any(
            all(part in (key, "*") for part, key in zip(path, trail[start:], strict=False))
            for path in self._paths
            for start in range(len(trail) - len(path) + 1)
        )

    def _hide(self, secret: str) -> str:
        if PLACEHOLDER.fullmatch(secret):
            if secret in self.early and secret not in self._followed.values():
                self._recall(secret)
            return secret
        if not secret:
            return secret
        placeholder = self._placeholder(secret)
        if len(secret) >= SHORTEST_FOLLOWED and secret not in self._followed:
            if any(secret in text for text in self._stored):
                self.early[placeholder] = len(secret)
            self._follow(secret, placeholder)
        return placeholder

    def _recall(self, placeholder: str) -> None:
        """In a replay, finds the plain text that the recording began to hide at this point."""
        size = self.early[placeholder]
        for text in self._stored:
            for start in range(len(text) - size + 1):
                if self._placeholder(secret := text[start : start + size]) == placeholder:
                    self._follow(secret, placeholder)
                    return

    def _follow(self, secret: str, placeholder: str) -> None:
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]):
            self._followed.setdefault(form, placeholder)
        self._following = None
        self._cache.clear()

    def _in_json(self, text: str) -> Iterator[Replacement]:
        """Works on tokens, so that the text keeps the layout that the agent gave it."""
        keys: list[str | None] = []
        for token in _JSON_TOKEN.finditer(text):
            string, colon, number, opens, _ = token.groups()
            if not string and not number:
                keys = [*keys, None] if opens else keys[:-1]
                continue
            value = json.loads(string) if string else number
            if colon:
                keys[-1] = value
            trail = () if colon else tuple(key for key in keys if key is not None)
            if (hidden := self._scalar(value, trail, is_number=not string)) != value:
                literal = json.dumps(hidden, ensure_ascii=text.isascii())
                yield token.start(), token.start() + len(string or number), literal

    def _in_prose(self, text: str) -> list[Replacement]:
        spans = list(self._in_printed_fields(text))
        plain = [found.span() for pattern in self._patterns for found in pattern.finditer(text)]
        for function in self._functions:
            with in_scope(None):  # whatever it calls is no step of the run
                redacted = function(text)
            # Its own replacement is not used, because `***` would hide differences.
            plain += replaced_stretches(text, redacted) if redacted != text else ()
        if "%" in text:
            plain += (
                found.span()
                for found in _ENCODED.finditer(text)
                if (decoded := unquote(found[0])) != found[0]
                and "%" not in decoded
                and self._in_prose(decoded)
            )
        if self._followed:
            found = self._followed_pattern().finditer(text)
            spans += [(*each.span(), self._followed[each[0]]) for each in found]
        kept = [found.span() for found in PLACEHOLDER.finditer(text)]
        spans += [(start, end, "") for start, end in plain if start < end]
        return [
            (start, end, new or self._placeholder(text[start:end]))
            for start, end, new in _merged(_outside(spans, kept))
        ]

    def _in_printed_fields(self, text: str) -> Iterator[Replacement]:
        """Fields of a dictionary or an object that was printed into prose."""
        for found in self._printed.finditer(text) if self._printed else ():
            group = 2 if found[2] else 3
            literal = found[group]
            quote = literal[0] if literal[0] in "'\"" else found[1]
            secret = literal[1:-1] if literal[0] in "'\"" else literal
            hidden = self._followed.get(secret) or self._hide(secret)
            if hidden != secret:
                yield *found.span(group), f"{quote}{hidden}{quote}"

    def _followed_pattern(self) -> re.Pattern[str]:
        if self._following is None:
            forms = "|".join(map(re.escape, sorted(self._followed, key=len, reverse=True)))
            # Not inside a longer word or number; an escaped line break is no part of one.
            edge = r"(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9])|(?<=\\[nrt]))"
            self._following = re.compile(f"{edge}(?:{forms}){edge}")
        return self._following


def replaced(text: str, spans: Iterable[Replacement]) -> str:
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


def _merged(spans: Iterable[Replacement]) -> list[Replacement]:
    merged: list[Replacement] = []
    for start, end, new in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not merged or start >= merged[-1][1]:
            merged.append((start, end, new))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end, ""
    return merged
