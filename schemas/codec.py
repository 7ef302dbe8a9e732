"""Events as Avro bytes, and as the flat records that the `.avsc` files describe.

A value is framed in one of two ways, which its first byte tells apart: Avro's single-object
encoding (`C3 01`, the schema's fingerprint) or Confluent's (`00`, the schema's id in a registry).
"""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, get_args

from fastavro import parse_schema, schemaless_reader
from fastavro.schema import fingerprint, to_parsing_canonical_form
from pydantic import ValidationError

from replay_engine.schemas.encoder import record_writer
from replay_engine.schemas.results import ResultEvent
from replay_engine.schemas.trace import Chunk, TraceEvent

FORMAT_VERSION = 1
SINGLE_OBJECT = b"\xc3\x01"
CONFLUENT = b"\x00"

AnyEvent: TypeAlias = TraceEvent | ResultEvent | Chunk


class CodecError(ValueError):
    """Bytes that are no event, or an event that Avro cannot hold. The message says which."""


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    """One released `.avsc` file."""

    name: str
    """The file's name without its suffix, such as `trace.v1`."""
    text: str
    parsed: Any
    """What fastavro takes."""
    header: bytes
    """The start of every value in single-object encoding."""
    kinds: tuple[str, ...]
    defaults: Mapping[str, Any]
    """Every field in order, with `None` for those that have no default."""
    models: Mapping[str, Callable[[Any], AnyEvent]]
    write: Callable[[Mapping[str, Any]], bytes]


def header_of(schema: Any) -> bytes:
    """The single-object header of any Avro schema."""
    canonical = to_parsing_canonical_form(schema)
    return SINGLE_OBJECT + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


def _load(name: str, models: Any) -> Schema:
    text = Path(__file__).with_name(f"{name}.avsc").read_text(encoding="utf-8")
    document = json.loads(text)
    header = header_of(document)
    defaults = {field["name"]: field.get("default") for field in document["fields"]}
    return Schema(
        name,
        text,
        parse_schema(document),
        header,
        tuple(document["fields"][0]["type"]["symbols"]),
        defaults,
        {m.model_fields["kind"].default: _builder(m) for m in get_args(models)},
        record_writer(document, header),
    )


def _builder(model: Any) -> Callable[[Mapping[str, Any]], AnyEvent]:
    validate: Callable[[Any], AnyEvent] = model.__pydantic_validator__.validate_python
    every_field = set(model.model_fields)

    def build(record: Mapping[str, Any]) -> AnyEvent:
        event = validate(record)
        # Avro has no unset fields. Events are frozen, so all can share one set, which would
        # otherwise be a quarter of their memory.
        object.__setattr__(event, "__pydantic_fields_set__", every_field)
        return event

    return build


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encodable(item) for item in value]
    return value


TRACE = _load("trace.v1", TraceEvent | Chunk)
RESULT = _load("result.v1", ResultEvent)
SCHEMAS = (TRACE, RESULT)

_BY_HEADER = {schema.header: schema for schema in SCHEMAS}
_BY_KIND = {kind: schema for schema in SCHEMAS for kind in schema.models}


def schema_of(event: AnyEvent) -> Schema:
    return _BY_KIND[event.kind]


def key_of(event: AnyEvent) -> str:
    """The key that an event is stored under."""
    return str(_encodable(event.replay_id if event.kind == "summary" else event.run_id))


def to_record(event: AnyEvent) -> dict[str, Any]:
    """Every field of the event's schema, ready for fastavro."""
    return {
        name: _encodable(vars(event).get(name, default))
        for name, default in schema_of(event).defaults.items()
    }


def from_record(record: Mapping[str, Any]) -> AnyEvent:
    """The event that a flat record holds. Raises `CodecError`."""
    kind = record.get("kind")
    if not isinstance(kind, str) or kind not in _BY_KIND:
        raise CodecError(f"the kind {kind!r} is unknown; a newer replay-engine may know it")
    try:
        return _BY_KIND[kind].models[kind](record)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise CodecError(f"it is no valid {kind} event ({field}: {first['msg']})") from None


def encode(event: AnyEvent) -> bytes:
    """The event in single-object encoding. Lone surrogates become `\\udXXX` escapes."""
    try:
        return _BY_KIND[event.kind].write(vars(event))
    except (ValueError, TypeError, OverflowError, KeyError, AttributeError) as error:
        raise CodecError(f"Avro cannot hold this {event.kind} event: {error!s:.200}") from None


def decode(data: bytes) -> AnyEvent:
    """The event in a single-object value. Raises `CodecError`."""
    schema = _BY_HEADER.get(data[:10])
    if schema is None:
        raise CodecError(_why_foreign(data))
    stream = io.BytesIO(data)
    stream.seek(10)
    try:
        record: Any = schemaless_reader(stream, schema.parsed)
    except Exception as error:  # fastavro raises whatever the wrong bytes lead it to
        raise CodecError(f"its Avro bytes are corrupt ({type(error).__name__})") from None
    if stream.tell() != len(data):
        raise CodecError("its Avro bytes are corrupt (more follow the event)")
    return from_record(record)


def peek_kind(data: bytes) -> str | None:
    """The kind of a single-object value, without decoding it. `None` if only `decode` can say."""
    schema = _BY_HEADER.get(data[:10])
    if schema is None or len(data) == 10 or data[10] & 1 or data[10] >> 1 >= len(schema.kinds):
        return None
    kind = schema.kinds[data[10] >> 1]
    return kind if kind in schema.models else None


def to_confluent(data: bytes, schema_id: int) -> bytes:
    """A single-object value in Confluent framing."""
    return CONFLUENT + schema_id.to_bytes(4) + data[10:]


def from_confluent(data: bytes, schema: Schema) -> bytes:
    """A Confluent-framed value of this schema in single-object encoding."""
    return schema.header + data[5:]


def confluent_id(data: bytes) -> int | None:
    """The schema id of a value in Confluent framing, or `None` for any other."""
    return int.from_bytes(data[1:5]) if len(data) > 5 and data.startswith(CONFLUENT) else None


def _why_foreign(data: bytes) -> str:
    if not data:
        return "it is empty, so replay-engine did not write it"
    if data.startswith(SINGLE_OBJECT) and len(data) >= 10:
        return (
            f"its Avro schema (fingerprint {data[2:10].hex()}) is unknown: "
            "another program wrote it, or a newer replay-engine"
        )
    return f"it is not a replay-engine event (it starts with the bytes {data[:4].hex(' ')})"
