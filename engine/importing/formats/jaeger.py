"""Jaeger's JSON, from its query API or the download button of its UI."""

from collections.abc import Iterator

from replay_engine.importing.spans import Span, otel_span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj


def recognises(record: dict[str, Json]) -> bool:
    return "traceID" in record and ("spans" in record or "spanID" in record)


def spans(record: dict[str, Json]) -> Iterator[Span]:
    processes = tj.load_dict(record.get("processes"))
    for span in tj.load_dicts(record["spans"]) if "spans" in record else [record]:
        process = tj.load_dict(
            span.get("process") or processes.get(tj.first_text(span, "processID") or "")
        )
        tags = _tags(span.get("tags"))
        references = tj.load_dicts(span.get("references"))
        parents = [link for link in references if link.get("refType") == "CHILD_OF"] or references
        start, duration = tj.load_count(span.get("startTime")), tj.load_count(span.get("duration"))
        failed = tags.get("error") in (True, "true")
        yield otel_span(
            tj.first_text(span, "traceID") or tj.first_text(record, "traceID"),
            tj.first_text(span, "spanID"),
            tj.first_text(parents[0], "spanID") if parents else tj.first_text(span, "parentSpanID"),
            {
                "code": "ERROR" if failed else tags.get("otel.status_code"),
                "message": tags.get("otel.status_description"),
            },
            {**_tags(process.get("tags")), "service.name": process.get("serviceName")},
            Span(
                "otel",
                None,
                "",
                name=tj.first_text(span, "operationName") or "",
                start_us=start,
                end_us=None if start is None or duration is None else start + duration,
                scope=tj.first_text(tags, "otel.scope.name", "otel.library.name"),
                attributes=tags,
                events=[_event(entry) for entry in tj.load_dicts(span.get("logs"))],
            ),
        )


def _tags(listed: Json) -> dict[str, Json]:
    return {str(tag.get("key")): tag.get("value") for tag in tj.load_dicts(listed)}


def _event(entry: dict[str, Json]) -> dict[str, Json]:
    fields = _tags(entry.get("fields"))
    name = tj.first(fields, "event", "event.name", "message")
    return {**fields, "event.name": name, "event.time": tj.load_count(entry.get("timestamp"))}
