"""Tells the format of each record, so that one file, or one import, may mix several."""

from collections.abc import Iterator

from replay_engine.importing.drafts import Draft
from replay_engine.importing.fields import Malformed
from replay_engine.importing.formats import flat, jaeger, langfuse, langsmith, otlp, transcripts
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json

_TRACING = (otlp, jaeger, langfuse, langsmith, flat)
# What APIs and dumps put around a list of records.
_ENVELOPES = ("data", "result", "trace", "traces", "spans", "runs", "post", "patch", "batch")
_LISTS = ("conversations", "transcripts")
_TRACE_IDS = ("trace_id", "traceId")


def read_record(record: Json) -> Iterator[Draft | Span | Malformed]:
    """The transcripts and spans in a record. A fault spoils only its own part of an envelope."""
    try:
        # Transcripts come first, since their other keys are the user's and may be anything.
        if transcripts.recognises(record):
            yield transcripts.read_transcript(record)
            return
        for format_ in _TRACING if isinstance(record, dict) else ():
            if format_.recognises(record):
                yield from format_.spans(record)
                return
        yield from _unpacked(record)
    except Malformed as fault:
        yield fault


def _unpacked(record: Json) -> Iterator[Draft | Span | Malformed]:
    if not isinstance(record, dict):
        kind = "a list with no messages in it" if isinstance(record, list) else "a bare value"
        raise Malformed(f"expected a JSON object, and this is {kind}")
    keys = [key for key in (*_ENVELOPES, *_LISTS) if isinstance(record.get(key), dict | list)]
    if not keys:
        shown = ", ".join(repr(key[:30]) for key in list(record)[:6]) or "none"
        raise Malformed(
            f"it is in no known format (its keys: {shown}). A transcript needs 'messages'; "
            "traces may be OTLP, Jaeger, a list of spans, Langfuse or LangSmith"
        )
    for key in keys:
        held = record[key]
        if isinstance(held, dict) or transcripts.recognises(held):
            yield from read_record(held)
            continue
        for number, member in enumerate(held, 1):
            if key == "spans" and isinstance(member, dict):
                member = {name: record[name] for name in _TRACE_IDS if name in record} | member
            for part in read_record(member):
                is_fault = isinstance(part, Malformed)
                yield Malformed(f"item {number} of {key!r}: {part}") if is_fault else part
