"""OTLP in JSON, traces and logs, as the Collector writes it and Tempo exports it."""

import base64
import re
from collections.abc import Iterator
from dataclasses import replace

from replay_engine.importing.fields import FormatError, as_tags, read_time
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_TRACES = ("resourceSpans", "resource_spans", "batches")
_LOGS = ("resourceLogs", "resource_logs")
_SCOPES = (
    *("scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "instrumentation_library_spans"),
)
_TAGS = {
    "service": ("service.name",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "conversation": ("gen_ai.conversation.id", "session.id", "langfuse.session.id"),
    "user": ("user.id", "enduser.id", "langfuse.user.id"),
}


def recognises(record: tj.Object) -> bool:
    return not record.keys().isdisjoint((*_TRACES, *_LOGS, *_SCOPES))


def read(record: tj.Object) -> Iterator[Span]:
    for batch in _object_list(record, *_TRACES) or [record]:
        resource = attributes(tj.get_dict(batch, "resource").get("attributes"))
        for group in _object_list(batch, *_SCOPES):
            scope = tj.get_text(tj.get_dict(group, "scope", "instrumentationLibrary"), "name")
            for span in _object_list(group, "spans"):
                yield read_span(span, resource, scope)
    for batch in _object_list(record, *_LOGS):
        for group in _object_list(batch, "scopeLogs", "scope_logs"):
            for entry in _object_list(group, "logRecords", "log_records"):
                yield from read_log(entry)


def read_span(span: tj.Object, resource: tj.Object, scope: str | None) -> Span:
    """One span, with its fields under OTLP's names or those that SDKs and back ends use."""
    context = {**tj.get_dict(span, "context", "spanContext", "_spanContext"), **span}
    parent = tj.get_dict(span, "parent", "parentSpanContext")
    start = read_time(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
    status = span.get("status") or {
        "code": tj.get(span, "status_code", "statusCode"),
        "message": tj.get(span, "status_message", "statusMessage"),
    }
    parent_id = tj.get_text(span, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    raw = Span(
        "otel",
        tj.get_text(context, "traceId", "trace_id", "context.trace_id"),
        tj.get_text(context, "spanId", "span_id", "context.span_id", "id") or "",
        parent_id or tj.get_text(parent, "spanId", "span_id"),
        name=tj.get_text(span, "name") or "",
        start_us=start,
        end_us=read_time(span, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"),
        scope=scope,
        attributes=attributes(span.get("attributes")),
        events=[_event(event) for event in tj.get_dicts(span, "events", "span_events")],
    )
    return complete_span(raw, status, resource)


def complete_span(span: Span, status: Json, resource: tj.Object) -> Span:
    """Gives a span its canonical ids, its error and its tags, in any OpenTelemetry encoding."""
    if not span.trace or not span.id:
        raise FormatError(f"the span {span.name!r} has no {'span' if span.trace else 'trace'} id")
    status = tj.load_dict(status) or {"code": status}
    code = (tj.get_text(status, "code", "status_code", "statusCode") or "").upper()
    if code == "2" or code.endswith("ERROR") or "error.type" in span.attributes:
        raised = next((e for e in span.events if e.get("event.name") == "exception"), {})
        message = tj.get_text(status, "message", "description") or ""
        kind = tj.get_text(raised, "exception.type") or tj.get_text(span.attributes, "error.type")
        message = tj.get_text(raised, "exception.message") or message
        span = replace(span, error=message, error_type=kind)
    known, parent = resource | span.attributes, _canonical_id(span.parent)
    tags = {tag: value for tag, keys in _TAGS.items() if (value := tj.get_text(known, *keys))}
    if parent is None:  # OpenInference keeps the user's metadata and labels on the root
        metadata = tj.get_dict(span.attributes, "metadata")
        tags = as_tags(metadata, span.attributes.get("tag.tags")) | tags
    tags["trace_id"] = _display_id(span.trace or "")
    trace, span_id = _canonical_id(span.trace) or "0", _canonical_id(span.id) or "0"
    return replace(span, trace=trace, id=span_id, parent=parent, tags=tags)


def read_log(entry: tj.Object) -> Iterator[Span]:
    """A GenAI event from the logs signal, as a part of the span during which it was emitted."""
    event = _event(entry)
    trace = _canonical_id(tj.get_text(entry, "traceId", "trace_id"))
    span_id = _canonical_id(tj.get_text(entry, "spanId", "span_id"))
    if not (tj.get_text(event, "event.name") or "").startswith("gen_ai."):
        return
    if not (trace and span_id):
        raise FormatError(f"the event {event['event.name']!r} names no trace and span")
    yield Span("otel", trace, span_id, events=[event])


def attributes(given: Json) -> tj.Object:
    """Attributes from OTLP's list of typed values, or from a plain object."""
    if listed := tj.load_dicts(given):
        return {str(entry.get("key")): _value(entry.get("value")) for entry in listed}
    return tj.load_dict(given)


def _object_list(owner: tj.Object, *keys: str) -> list[tj.Object]:
    value = tj.get(owner, *keys)
    if value is not None and value != tj.as_dicts(value):
        raise FormatError(f"{next(key for key in keys if key in owner)!r} is no list of objects")
    return value or []


def _event(event: tj.Object) -> tj.Object:
    fields = {**attributes(event.get("attributes")), **tj.load_dict(_value(event.get("body")))}
    name = tj.get_text(event, "eventName", "event_name", "name")
    name = name or tj.get_text(fields, "event.name")
    at = read_time(event, "timeUnixNano", "time_unix_nano", "timestamp", "time")
    at = at or read_time(event, "observedTimeUnixNano", "observed_time_unix_nano")
    return {**fields, "event.name": name, "event.time": at}


def _value(typed: Json) -> Json:
    if not isinstance(typed, dict) or len(typed) > 1:
        return typed
    for key, value in typed.items():
        match key.replace("_v", "V"):
            case "stringValue" | "boolValue" | "bytesValue":
                return value
            case "intValue" | "doubleValue":
                return tj.load(value)
            case "arrayValue":
                return [_value(member) for member in tj.get_list(tj.load_dict(value), "values")]
            case "kvlistValue":
                return attributes(tj.load_dict(value).get("values"))
        return typed
    return None


def _canonical_id(text: str | None) -> str | None:
    """An id in hexadecimal. Protobuf's own JSON, and so Tempo's, gives it in base64."""
    if text and re.fullmatch(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==", text):
        text = base64.b64decode(text).hex()
    text = (text or "").removeprefix("0x")
    # Jaeger drops leading zeros, and an id of zeros alone means that there is none.
    return (text.lower().lstrip("0") if re.fullmatch(r"[0-9a-fA-F]+", text) else text) or None


def _display_id(trace: str) -> str:
    """The trace's id as other tools show it, so that the tag finds it there."""
    canonical = _canonical_id(trace) or "0"
    is_wide = len(canonical) > 16 or len(trace) >= 24
    return canonical.zfill(32) if is_wide and re.fullmatch(r"[0-9a-f]+", canonical) else canonical
