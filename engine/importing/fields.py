"""Reads the times, tags and dotted attributes that many formats have."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from replay_engine.jsontext import Json, encodable
from replay_engine.providers import tolerant_json as tj

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_US = 4_102_444_800 * 10**6  # the year 2100


class Malformed(Exception):
    """A record is of a known format, but breaks its rules. The message says how."""


def scalars(holder: Mapping[str, Json]) -> dict[str, str]:
    """The members that can be tags."""
    return {
        encodable(key): encodable(tj.to_text(value))
        for key, value in holder.items()
        if isinstance(value, str | int | float)
    }


def instant(value: Json) -> int | None:
    """Microseconds since the epoch, from ISO 8601 or from a number in any usual unit.

    A time with no zone is UTC, as every supported format specifies.
    """
    if isinstance(value, str) and re.fullmatch(r"\d{1,20}(\.\d+)?", value):
        value = float(value) if "." in value else int(value)
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
        except ValueError:
            return None
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        micros = elapsed // timedelta(microseconds=1)
        return micros if 0 <= micros < _LAST_US else None
    if type(value) not in (int, float) or not 0 < value < _LAST_US * 1000:
        return None
    # Dates from 1975 to 2100 do not overlap between seconds, milli-, micro- and nanoseconds.
    for scale in (10**6, 10**3, 1):
        if value * scale < _LAST_US:
            return round(float(value) * scale) if scale > 1 else int(value)
    return int(value // 1000)


def moment(holder: Mapping[str, Json], *keys: str) -> int | None:
    """A span's time. One that cannot be read is a fault, because times give the steps' order."""
    value = tj.first(holder, *keys)
    if isinstance(value, list) and len(value) == 2 and all(type(part) is int for part in value):
        value = value[0] * 10**9 + value[1]  # the JavaScript SDK's seconds and nanoseconds
    micros = instant(value)
    if micros is None and value not in (None, "", 0, "0"):
        key = next(key for key in keys if holder.get(key) is not None)
        raise Malformed(
            f"{key} {tj.to_text(value)[:40]!r} is no time. Write it as 2025-06-15T15:06:40Z, "
            "or as a Unix time"
        )
    return micros


def flattened(holder: Mapping[str, Json], prefix: str = "") -> dict[str, Json]:
    """Nested objects as dotted keys. Arrays stay whole."""
    flat: dict[str, Json] = {}
    for key, value in holder.items():
        flat[prefix + key] = value
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
    return flat


def indexed(attributes: Mapping[str, Json], prefix: str) -> list[dict[str, Json]]:
    """The list that `prefix.0.a`, `prefix.1.a` and so on spell out, each with dotted keys."""
    if listed := tj.load_dicts(attributes.get(prefix)):
        return [flattened(member) for member in listed]
    members: dict[int, dict[str, Json]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix + "."):
            index, _, rest = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal() and len(index) < 10 and rest:
                members.setdefault(int(index), {})[rest] = value
    return [members[index] for index in sorted(members)]
