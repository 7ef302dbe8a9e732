"""OTLP in JSON, traces and logs, as the Collector writes it and Tempo exports it."""

from collections.abc import Iterator

from replay_engine.importing.fields import Malformed, moment
from replay_engine.importing.spans import Span, otel_id, otel_span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_TRACES = ("resourceSpans", "resource_spans", "batches")
_LOGS = ("resourceLogs", "resource_logs")
_SCOPES = (
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "instrumentation_library_spans",
)


def recognises(record: dict[str, Json]) -> bool:
    return not record.keys().isdisjoint((*_TRACES, *_LOGS, *_SCOPES))


def spans(record: dict[str, Json]) -> Iterator[Span]:
    for batch in _listed(record, *_TRACES) or [record]:
        resource = attributes(tj.load_dict(batch.get("resource")).get("attributes"))
        for group in _listed(batch, *_SCOPES):
            scope = tj.first_text(
                tj.load_dict(tj.first(group, "scope", "instrumentationLibrary")), "name"
            )
            for span in _listed(group, "spans"):
                yield read_span(span, resource, scope)
    for batch in _listed(record, *_LOGS):
        for group in _listed(batch, "scopeLogs", "scope_logs"):
            for entry in _listed(group, "logRecords", "log_records"):
                yield from read_log(entry)


def read_span(span: dict[str, Json], resource: dict[str, Json], scope: str | None) -> Span:
    """One span, with its fields under OTLP's names or those that SDKs and back ends use."""
    context = {**tj.load_dict(tj.first(span, "context", "spanContext", "_spanContext")), **span}
    parent = tj.load_dict(tj.first(span, "parent", "parentSpanContext"))
    start = moment(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
    status = span.get("status") or {
        "code": tj.first(span, "status_code", "statusCode"),
        "message": tj.first(span, "status_message", "statusMessage"),
    }
    return otel_span(
        tj.first_text(context, "traceId", "trace_id", "context.trace_id"),
        tj.first_text(context, "spanId", "span_id", "context.span_id", "id"),
        tj.first_text(span, "parentSpanId", "parent_span_id", "parent_id", "parentId")
        or tj.first_text(parent, "spanId", "span_id"),
        status,
        resource,
        Span(
            "otel",
            None,
            "",
            name=tj.first_text(span, "name") or "",
            start_us=start,
            end_us=moment(span, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"),
            scope=scope,
            attributes=attributes(span.get("attributes")),
            events=[
                _event(event) for event in tj.load_dicts(tj.first(span, "events", "span_events"))
            ],
        ),
    )


def read_log(entry: dict[str, Json]) -> Iterator[Span]:
    """A GenAI event from the logs signal, as a part of the span during which it was emitted."""
    event = _event(entry)
    trace = otel_id(tj.first_text(entry, "traceId", "trace_id"))
    span_id = otel_id(tj.first_text(entry, "spanId", "span_id"))
    if not (tj.first_text(event, "event.name") or "").startswith("gen_ai."):
        return
    if not (trace and span_id):
        raise Malformed(f"the event {event['event.name']!r} names no trace and span")
    yield Span("otel", trace, span_id, events=[event])


def attributes(given: Json) -> dict[str, Json]:
    """Attributes from OTLP's list of typed values, or from a plain object."""
    if listed := tj.load_dicts(given):
        return {str(entry.get("key")): _value(entry.get("value")) for entry in listed}
    return tj.load_dict(given)


def _listed(holder: dict[str, Json], *keys: str) -> list[dict[str, Json]]:
    value = tj.first(holder, *keys)
    if value is not None and not (
        isinstance(value, list) and all(isinstance(member, dict) for member in value)
    ):
        raise Malformed(f"{next(key for key in keys if key in holder)!r} is no list of objects")
    return value or []


def _event(event: dict[str, Json]) -> dict[str, Json]:
    fields = {**attributes(event.get("attributes")), **tj.load_dict(_value(event.get("body")))}
    name = tj.first_text(event, "eventName", "event_name", "name") or tj.first_text(
        fields, "event.name"
    )
    at = moment(event, "timeUnixNano", "time_unix_nano", "timestamp", "time")
    at = at or moment(event, "observedTimeUnixNano", "observed_time_unix_nano")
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
                return [
                    _value(member) for member in tj.load_list(tj.load_dict(value).get("values"))
                ]
            case "kvlistValue":
                return attributes(tj.load_dict(value).get("values"))
        return typed
    return None
