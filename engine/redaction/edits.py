"""Finds what a redact function replaced, in time that grows with the text and no faster."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate

_WORD = re.compile(r"\w+|\W")
_ANCHOR = 12
"""So many characters in common show that the two texts have met again."""
_LONGEST_REPLACEMENT = 200
_REACH = 1 << 14
_FINE = 400


def replaced_stretches(text: str, redacted: str) -> Iterator[tuple[int, int]]:
    """Where it cannot tell, it takes the stretch to be longer, which hides more."""
    at = other = 0
    while text[at : at + 1] or redacted[other : other + 1]:
        same = _common(text, at, redacted, other)
        if at + same == len(text):
            return
        # A word is replaced whole, even if the replacement happens to begin as it does.
        while same and text[at + same - 1].isalnum() and text[at + same].isalnum():
            same -= 1
        at, other = at + same, other + same
        end, other_end = _meeting(text, at, redacted, other)
        for start, stop in _finely(text[at:end], redacted[other:other_end]):
            yield at + start, at + stop
        at, other = end, other_end


def _common(text: str, at: int, redacted: str, other: int) -> int:
    same, size = 0, 1024
    while size:
        piece = text[at + same : at + same + size]
        if piece and redacted.startswith(piece, other + same):
            same += len(piece)
        else:
            size //= 4
    return same


def _meeting(text: str, at: int, redacted: str, other: int) -> tuple[int, int]:
    """The nearest places after these from which both texts go on alike."""
    best, cost = (len(text), len(redacted)), _REACH
    for skipped in range(min(_LONGEST_REPLACEMENT, len(redacted) - other - _ANCHOR + 1)):
        if skipped >= cost:
            break
        anchor = redacted[other + skipped : other + skipped + _ANCHOR]
        found = text.find(anchor, at + (skipped == 0), at + cost - skipped + _ANCHOR)
        if found >= 0 and not text[max(found - 1, 0) : found + 1].isalnum():
            best, cost = (found, other + skipped), found - at + skipped
    return best


def _finely(text: str, redacted: str) -> list[tuple[int, int]]:
    words, others = _WORD.findall(text[: 20 * _FINE]), _WORD.findall(redacted[: 20 * _FINE])
    if max(len(words), len(others)) > _FINE or len(text) > 20 * _FINE:
        return [(0, len(text))]
    offsets = [0, *accumulate(map(len, words))]
    edits = SequenceMatcher(None, words, others, autojunk=False).get_opcodes()
    return [(offsets[start], offsets[end]) for edit, start, end, _, _ in edits if edit != "equal"]
