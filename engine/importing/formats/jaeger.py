"""Jaeger's JSON, from its query API or the download button of its UI."""

from collections.abc import Iterator

from replay_engine.importing.shapes import count, pick, table, tables, word
from replay_engine.importing.spans import Span, otel_span
from replay_engine.jsontext import Json


def recognises(record: dict[str, Json]) -> bool:
    return "traceID" in record and ("spans" in record or "spanID" in record)


def spans(record: dict[str, Json]) -> Iterator[Span]:
    processes = table(record.get("processes"))
    for span in tables(record["spans"]) if "spans" in record else [record]:
        process = table(span.get("process") or processes.get(word(span, "processID") or ""))
        tags = _tags(span.get("tags"))
        references = tables(span.get("references"))
        parents = [link for link in references if link.get("refType") == "CHILD_OF"] or references
        start, duration = count(span, "startTime"), count(span, "duration")
        failed = tags.get("error") in (True, "true")
        yield otel_span(
            word(span, "traceID") or word(record, "traceID"),
            word(span, "spanID"),
            word(parents[0], "spanID") if parents else word(span, "parentSpanID"),
            {
                "code": "ERROR" if failed else tags.get("otel.status_code"),
                "message": tags.get("otel.status_description"),
            },
            {**_tags(process.get("tags")), "service.name": process.get("serviceName")},
            Span(
                "otel",
                None,
                "",
                name=word(span, "operationName") or "",
                start_us=start,
                end_us=None if start is None or duration is None else start + duration,
                scope=word(tags, "otel.scope.name", "otel.library.name"),
                attributes=tags,
                events=[_event(entry) for entry in tables(span.get("logs"))],
            ),
        )


def _tags(listed: Json) -> dict[str, Json]:
    return {str(tag.get("key")): tag.get("value") for tag in tables(listed)}


def _event(entry: dict[str, Json]) -> dict[str, Json]:
    fields = _tags(entry.get("fields"))
    name = pick(fields, "event", "event.name", "message")
    return {**fields, "event.name": name, "event.time": count(entry, "timestamp")}
