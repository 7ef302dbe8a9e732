"""Has fastavro read only those fields of a flat record that differ from record to record.

fastavro spends as long on a default as on a value. Most fields of an event hold their default, and
others repeat the provider or the status of the events before. So each stretch of bytes that has
never varied is read as one `fixed`, and compared with what it was. If it differs, the record is
read field by field and the guess is widened. A wrong guess costs only time, and only once.
"""

import io
from collections.abc import Mapping
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader

_TAIL = 24
_MAX_KNOWN_BYTES = 4096
_NOT_NULL = b"\x02"


class TrailingBytesError(ValueError):
    """The record ends before its bytes do."""


class _Known(NamedTuple):
    """What a field has had in common in all records: its first bytes, and the type of the rest."""

    start: bytes
    rest: Any


class _Guess(NamedTuple):
    known: Mapping[str, _Known]
    schema: Any
    stretches: Mapping[str, bytes]
    """What each `fixed` of the schema must hold."""
    values: Mapping[str, Any]
    """The fields that lie wholly in the stretches, but for those that hold their default."""


class RecordReader:
    """Reads the record that lies in a value from `start` on. Its first field is its kind."""

    def __init__(self, schema: Mapping[str, Any], start: int) -> None:
        self._schema, self._start = schema, start
        self._fields = {field["name"]: field for field in schema["fields"]}
        self._guesses: dict[tuple[int, int], _Guess] = {}

    def __call__(self, data: bytes) -> dict[str, Any]:
        """At least the fields that do not hold their default. Wrong bytes may raise anything."""
        # Records of one kind differ, a tool's from a model's, and it shows in how they end.
        look = data[self._start], data.count(0, -_TAIL)
        if (guess := self._guesses.get(look)) and (record := self._as_guessed(data, guess)):
            return record
        record, encoded = self._field_by_field(data)
        known = {
            name: _in_common(field["type"], encoded[name], guess.known[name] if guess else None)
            for name, field in self._fields.items()
        }
        self._guesses[look] = self._guess(known, record)
        return record

    def _as_guessed(self, data: bytes, guess: _Guess) -> dict[str, Any] | None:
        stream = io.BytesIO(data)
        stream.seek(self._start)
        try:
            record: Any = schemaless_reader(stream, guess.schema)
        except Exception:
            return None
        fits = stream.tell() == len(data) and guess.stretches.items() <= record.items()
        return record | guess.values if fits else None

    def _field_by_field(self, data: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Each field's value, and its bytes."""
        stream = io.BytesIO(data)
        start = stream.seek(self._start)
        record: Any = {}
        encoded = {}
        for name, schema in self._single_fields.items():
            record |= schemaless_reader(stream, schema)
            encoded[name], start = data[start : stream.tell()], stream.tell()
        if start != len(data):
            raise TrailingBytesError
        return record, encoded

    @cached_property
    def _single_fields(self) -> dict[str, Any]:
        return {name: self._record_of([field]) for name, field in self._fields.items()}

    def _guess(self, known: Mapping[str, _Known], record: Mapping[str, Any]) -> _Guess:
        parts: list[Any] = []
        values = {}
        for name, (start, rest) in known.items():
            if start:
                parts.append(start)
            if rest:
                parts.append({"name": name, "type": rest})
            elif record[name] != self._fields[name].get("default", ...):
                values[name] = record[name]
        fields: list[Any] = []
        stretches: dict[str, bytes] = {}
        for is_known, stretch in groupby(parts, lambda part: isinstance(part, bytes)):
            if is_known:
                name = f"stretch{len(stretches)}"
                stretches[name] = b"".join(stretch)
                fixed = {"type": "fixed", "name": name, "size": len(stretches[name])}
                fields.append({"name": name, "type": fixed})
            else:
                fields += stretch
        return _Guess(known, self._record_of(fields), stretches, values)

    def _record_of(self, fields: list[Any]) -> Any:
        return parse_schema({**self._schema, "fields": fields})


def _in_common(avro_type: Any, encoded: bytes, earlier: _Known | None) -> _Known:
    whole = _Known(encoded, None)
    if earlier in (None, whole) and len(encoded) <= _MAX_KNOWN_BYTES:
        return whole
    starts = (encoded, earlier.start) if earlier else (encoded,)
    if isinstance(avro_type, list) and all(start.startswith(_NOT_NULL) for start in starts):
        return _Known(_NOT_NULL, avro_type[1])
    return _Known(b"", avro_type)
