"""Text, numbers and times as people read them, in a terminal, on a page or in a report."""

import json
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from replay_engine.jsontext import Json

if TYPE_CHECKING:
    from replay_engine.runs.steps import Step
    from replay_engine.schemas.checks import CheckResult, CheckSummary
    from replay_engine.schemas.results import Summary

# Controls but for tab and newline; marks that reorder text or break lines; invisible tag
# characters; lone surrogates. Joiners stay, because emoji and several scripts need them.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)
_DAY_US = 86_400_000_000
_OUTCOMES = ("fixed", "broken", "same")
UNKNOWN = "n/a"


def safe(text: str) -> str:
    """Escapes every character that a terminal would obey, or that hides or reorders text."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 200) -> str:
    """Safe text on a single line, of at most `limit` characters."""
    head = text[: 8 * limit]
    line = safe(re.sub(r"(?:[ \t\n]|\r\n)+", " ", head).strip(" "))
    return line if len(line) <= limit and len(head) == len(text) else line[: limit - 1] + "…"


def short_id(run_id: str) -> str:
    """The last group of a UUID, for pasting. Its start is the time, which many runs share."""
    return one_line(run_id[-12:] if len(run_id) == 36 and run_id[23] == "-" else run_id)


def local_time(timestamp_us: int) -> str:
    """The time in the local zone, which is the one that `--since` assumes."""
    if not is_dated(timestamp_us):
        return "time unknown"
    try:
        return datetime.fromtimestamp(timestamp_us // 1_000_000).isoformat(" ")
    except (OverflowError, OSError, ValueError):
        return "time unknown"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def percent(rate: float) -> str:
    """Formats a rate. It never rounds to 0% or 100%, which would claim too much."""
    if 0 < rate < 0.001:
        return "<0.1%"
    if 0.999 < rate < 1:
        return ">99.9%"
    return f"{100 * rate:.1f}".removesuffix(".0") + "%"


def _growth(recorded: float | None, candidate: float | None) -> str:
    if not recorded or candidate is None:
        return ""
    if candidate == recorded:
        return "same"
    return ("+" if candidate > recorded else "\N{MINUS SIGN}") + percent(
        abs(candidate / recorded - 1)
    )


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    return f"${dollars:,.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return UNKNOWN
    seconds = microseconds / 1e6
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def measured_against(summary: "Summary") -> str:
    """What the first figures of `measures` belong to."""
    return "control" if _control(summary) else "recorded"


def _control(summary: "Summary") -> dict[str, int | float]:
    from replay_engine.diffing.extras import extras_of

    return extras_of(summary).control


def measures(summary: "Summary") -> list[tuple[str, str, str, str]]:
    """Rows of a label, the control's or recording's figure, the candidate's, and the change."""
    rows, control = [], _control(summary)
    for label, name, written in (
        ("Input tokens", "input_tokens", number),
        ("Output tokens", "output_tokens", number),
        ("Cost", "cost", money),
        ("Model time", "latency_us", duration),
    ):
        before, after = getattr(summary, f"recorded_{name}"), getattr(summary, f"candidate_{name}")
        before = control.get(name) if control else before
        rows.append((label, written(before), written(after), _growth(before, after)))
    return rows


def is_dated(timestamp_us: int) -> bool:
    """Whether it is a real date. An import counts from zero when its source has no times."""
    return timestamp_us >= _DAY_US


def utc_time(timestamp_us: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """The time in UTC, so that a report reads the same everywhere."""
    try:
        return datetime.fromtimestamp(timestamp_us / 1e6, UTC).strftime(pattern)
    except (OverflowError, OSError, ValueError):
        return UNKNOWN


def readable(value: Json, indent: int | None = None) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def strict_json(document: Json) -> str:
    """One line of ASCII JSON. NaN and Infinity, which JSON lacks, become strings."""
    try:
        return json.dumps(document, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(document), parse_constant=str))


def source_label(step: "Step") -> str | None:
    """Marks an answer that was neither recorded nor real, also in a copy of it."""
    if step.answer_details.carried:
        return "left by the earlier turn"
    return step.substitute and f"substituted: {step.substitute}"


def answer_word(answer: str) -> str:
    """A check's answer as a report words it."""
    return "cannot tell" if answer == "unknown" else answer


def check_counts(check: "CheckSummary") -> str:
    """Such as `12 fixed, 0 broken, 36 same`. Runs that rest on simulated answers are left out."""
    real = {name: getattr(check, name) - getattr(check, f"simulated_{name}") for name in _OUTCOMES}
    counts = (real | {"unknown": check.unknown}).items()
    return ", ".join(f"{runs:,} {name}" for name, runs in counts if runs or name in _OUTCOMES[:2])


def check_remarks(check: "CheckSummary") -> list[str]:
    """What the answer rests on, and apart from that what the simulated runs say."""
    remarks = [check.reason] if check.reason else []
    if check.simulated_answer:
        counts = ", ".join(f"{getattr(check, f'simulated_{n}'):,} {n}" for n in _OUTCOMES)
        word = answer_word(check.simulated_answer)
        remarks.append(f"On simulated answers: {counts}. If those are right: {word}.")
    return remarks


def score(value: float | None, *, boolean: bool = False) -> str:
    if value is None:
        return UNKNOWN
    return {0.0: "fail", 1.0: "pass"}.get(value, percent(value)) if boolean else f"{value:.6g}"


def score_change(result: "CheckResult") -> str:
    """Such as `fail → pass`, or why the outcome is unknown."""
    if result.reason:
        return result.reason
    before = result.recorded if result.control is None else result.control
    old, new = (score(value, boolean=result.boolean) for value in (before, result.candidate))
    return f"{'' if result.control is None else 'control '}{old} → {new}"
