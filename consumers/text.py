"""Recorded text, made fit for a terminal."""

import re
from datetime import datetime

# Controls but for tab and newline; marks that reorder text or break lines; invisible tag
# characters; lone surrogates. Joiners stay, because emoji and several scripts need them.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)
_DAY_US = 86_400_000_000


def safe(text: str) -> str:
    """The text with everything that a terminal would obey written out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 200) -> str:
    """Safe text on a single line, of at most `limit` characters."""
    head = text[: 8 * limit]
    line = safe(re.sub(r"(?:[ \t\n]|\r\n)+", " ", head).strip(" "))
    return line if len(line) <= limit and len(head) == len(text) else line[: limit - 1] + "…"


def short_id(run_id: str) -> str:
    """Enough of an id to paste: a UUID's last group. Its start is the time, which runs share."""
    return one_line(run_id[-12:] if len(run_id) == 36 and run_id[23] == "-" else run_id)


def counted(number: int, noun: str) -> str:
    """As in `1 run` and `1,200 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def local_time(timestamp_us: int) -> str:
    """In the zone that `--since` assumes."""
    if timestamp_us < _DAY_US:
        return "time unknown"  # an import counts from zero when its source has no times
    try:
        return datetime.fromtimestamp(timestamp_us // 1_000_000).isoformat(" ")
    except (OverflowError, OSError, ValueError):
        return "time unknown"
