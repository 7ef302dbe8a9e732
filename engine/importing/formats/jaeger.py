"""Jaeger's JSON, from its query API or the download button of its UI."""

from collections.abc import Iterator

from replay_engine.importing.formats.otlp import complete_span
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj


def recognises(record: tj.Object) -> bool:
    return "traceID" in record and ("spans" in record or "spanID" in record)


def read(record: tj.Object) -> Iterator[Span]:
    processes = tj.get_dict(record, "processes")
    for span in tj.load_dicts(record["spans"]) if "spans" in record else [record]:
        shared = processes.get(tj.get_text(span, "processID") or "")
        process = tj.load_dict(span.get("process") or shared)
        tags = _tags(span.get("tags"))
        references = tj.get_dicts(span, "references")
        parents = [link for link in references if link.get("refType") == "CHILD_OF"] or references
        start, duration = tj.load_count(span.get("startTime")), tj.load_count(span.get("duration"))
        raw = Span(
            "otel",
            tj.get_text(span, "traceID") or tj.get_text(record, "traceID"),
            tj.get_text(span, "spanID") or "",
            tj.get_text(parents[0], "spanID") if parents else tj.get_text(span, "parentSpanID"),
            name=tj.get_text(span, "operationName") or "",
            start_us=start,
            end_us=None if start is None or duration is None else start + duration,
            scope=tj.get_text(tags, "otel.scope.name", "otel.library.name"),
            attributes=tags,
            events=[_event(entry) for entry in tj.get_dicts(span, "logs")],
        )
        code = "ERROR" if tags.get("error") in (True, "true") else tags.get("otel.status_code")
        status = {"code": code, "message": tags.get("otel.status_description")}
        resource = _tags(process.get("tags")) | {"service.name": process.get("serviceName")}
        yield complete_span(raw, status, resource)


def _tags(listed: Json) -> tj.Object:
    return {str(tag.get("key")): tag.get("value") for tag in tj.load_dicts(listed)}


def _event(entry: tj.Object) -> tj.Object:
    fields = _tags(entry.get("fields"))
    name = tj.get(fields, "event", "event.name", "message")
    return {**fields, "event.name": name, "event.time": tj.load_count(entry.get("timestamp"))}
