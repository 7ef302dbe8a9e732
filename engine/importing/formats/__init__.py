"""The import formats. Each record's format is detected, so one file may mix several."""

from collections.abc import Iterator

from replay_engine.importing.drafts import Draft
from replay_engine.importing.fields import FormatError
from replay_engine.importing.formats import flat, jaeger, langfuse, langsmith, otlp, transcripts
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json

FORMATS = {
    # Transcripts come first, since their other keys are the user's and may be anything.
    "a transcript with 'messages'": transcripts,
    "OTLP": otlp,
    "Jaeger": jaeger,
    "Langfuse": langfuse,
    "LangSmith": langsmith,
    "a list of spans": flat,
}
"""Each format's module, by its name in messages. The first that recognises a record reads it."""

# What APIs and dumps put around a list of records.
_ENVELOPES = ("data", "result", "trace", "traces", "spans", "runs", "post", "patch", "batch")
_LISTS = ("conversations", "transcripts")
_TRACE_IDS = ("trace_id", "traceId")


def read_record(record: Json) -> Iterator[Draft | Span | FormatError]:
    """The runs and spans in a record. An error is yielded, so that it costs only its own item."""
    if transcripts.is_chat(record):
        record = {"messages": record}
    try:
        if not isinstance(record, dict):
            kind = "a list with no messages in it" if isinstance(record, list) else "a bare value"
            raise FormatError(f"expected a JSON object, and this is {kind}")
        module = next((module for module in FORMATS.values() if module.recognises(record)), None)
        yield from module.read(record) if module else _read_envelope(record)
    except FormatError as error:
        yield error


def _read_envelope(record: dict[str, Json]) -> Iterator[Draft | Span | FormatError]:
    keys = [key for key in (*_ENVELOPES, *_LISTS) if isinstance(record.get(key), dict | list)]
    if not keys:
        shown = ", ".join(repr(key[:30]) for key in list(record)[:6]) or "none"
        known = ", ".join(FORMATS)
        raise FormatError(f"it is in no known format (its keys: {shown}). These are read: {known}")
    for key in keys:
        inner = record[key]
        if isinstance(inner, dict) or transcripts.is_chat(inner):
            yield from read_record(inner)
            continue
        for number, member in enumerate(inner, 1):
            if key == "spans" and isinstance(member, dict):
                member = {name: record[name] for name in _TRACE_IDS if name in record} | member
            for part in read_record(member):
                is_error = isinstance(part, FormatError)
                yield FormatError(f"item {number} of {key!r}: {part}") if is_error else part
