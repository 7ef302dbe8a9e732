"""What can be said of two texts without understanding them."""

import json
import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from replay_engine.jsontext import Json

_MAX_LINES = 40
_MAX_LINE = 400

_LIST_NUMBER = re.compile(r"^[ \t#*>(]*\d{1,2}[.)]\**[ \t]+(?=\S)", re.MULTILINE)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_TOKEN = re.compile(
    r"https?://[^\s<>\"')\]]*[\w/]"
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
    r"|(?:(?<![\w)\]-])-[$€£]?(?=\d))?\w+(?:(?<=\d)\.\d+\w*)*",
    re.ASCII,
)
_NUMBER = re.compile(r"(-?)[$€£]?0*(\d+)(?:\.(\d*?)0*)?(?:st|nd|rd|th)?")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)

# Each is written as it would be in the settings. A pattern comes before any that it contains.
_VOLATILE = {
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}": "an id",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*": "a date",
    r"\d{4}-\d\d-\d\d": "a date",
    r"\b\d{1,2}/\d{1,2}/\d{4}\b": "a date",
    r"\b(?:[A-Z][a-z]+day, )?[A-Z][a-z]{2,8} \d{1,2}, \d{4}\b": "a date",
    r"\b\d\d:\d\d:\d\d\b": "a time",
    r"\b[0-9a-f]{12,}\b": "an id",
}


def changed_lines(recorded: str, candidate: str) -> str:
    """The lines that went, marked `-`, and those that came, marked `+`."""
    before, after = recorded.split("\n"), candidate.split("\n")
    lines = []
    for tag, start, end, other_start, other_end in SequenceMatcher(
        None, before, after
    ).get_opcodes():
        if tag != "equal":
            gone, come = before[start:end], after[other_start:other_end]
            skip = _out_of_view(gone[0], come[0]) if len(gone) == len(come) == 1 else 0
            lines += ["-" + _shortened(line, skip) for line in gone]
            lines += ["+" + _shortened(line, skip) for line in come]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"… and {len(lines) - _MAX_LINES} more lines"]
    return "\n".join(lines)


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the common prefix of two texts or lists."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


def differing_facts(recorded: str, candidate: str) -> tuple[list[str], list[str]]:
    """The numbers and identifiers that only the first text has, and that only the second has."""
    before, after = _tokens(recorded), _tokens(candidate)
    return _facts_not_in(before, after), _facts_not_in(after, before)


def structured(text: str) -> Json:
    """The JSON object or array that a text consists of, or `None`."""
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if not text.startswith(("{", "[")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def mask_suggestion(recorded: str, candidate: str) -> str | None:
    """Advice, if the texts differ in nothing but dates and ids."""
    needed = {}
    for pattern, what in _VOLATILE.items():
        if re.findall(pattern, recorded) != re.findall(pattern, candidate):
            needed[pattern] = what
        recorded, candidate = re.sub(pattern, "\0", recorded), re.sub(pattern, "\0", candidate)
    if not needed or recorded != candidate:
        return None
    kinds = " or ".join(dict.fromkeys(needed.values()))
    patterns = ", ".join(f"'{pattern}'" for pattern in needed)
    return (
        f"Only {kinds} differs. If that does not matter, set mask = [{patterns}] "
        "in [tool.replay-engine]."
    )


def _tokens(text: str) -> list[str]:
    # One such number alone is likelier to be the answer than to begin a list.
    unnumbered, items = _LIST_NUMBER.subn(" ", text)
    plain = _THOUSANDS.sub("", unnumbered if items > 1 else text)
    return [_canonical(token.strip("_")) for token in _TOKEN.findall(plain)]


def _canonical(token: str) -> str:
    """`$05.50` and `5.5` are one number."""
    if number := _NUMBER.fullmatch(token):
        sign, whole, fraction = number.groups()
        return sign + whole + (f".{fraction}" if fraction else "")
    return token


def _facts_not_in(tokens: list[str], others: list[str]) -> list[str]:
    present = {token.casefold() for token in others}
    return [t for t in dict.fromkeys(tokens) if _is_fact(t) and t.casefold() not in present]


def _is_fact(token: str) -> bool:
    return bool(re.search(r"[\d_@/]", token)) or (len(token) >= 3 and token.isupper())


def _out_of_view(one: str, other: str) -> int:
    """How much of two long lines to leave out so that their difference is in view."""
    if max(len(one), len(other)) <= _MAX_LINE:
        return 0
    return max(0, shared_start(one, other) - _MAX_LINE // 4)


def _shortened(line: str, skip: int) -> str:
    end = skip + _MAX_LINE
    return ("…" if skip else "") + line[skip:end] + ("…" if len(line) > end else "")
