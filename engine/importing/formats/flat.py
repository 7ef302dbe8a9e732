"""Spans and log records with no envelope: console exporters, test dumps, Phoenix."""

from collections.abc import Iterator

from replay_engine.importing.fields import flattened
from replay_engine.importing.formats import otlp
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_IDS = {"span_id", "spanId", "context.span_id"}


def recognises(record: dict[str, Json]) -> bool:
    context = tj.load_dict(tj.first(record, "context", "spanContext", "_spanContext"))
    in_javascript = record.keys() >= {"traceId", "id", "attributes"}
    return bool(_IDS & (record.keys() | context.keys())) or in_javascript


def spans(record: dict[str, Json]) -> Iterator[Span]:
    if "body" in record and "name" not in record:
        yield from otlp.read_log(record)
        return
    # Phoenix nests attributes in its API, and makes a column of each in a data frame.
    attributes = otlp.attributes(record.get("attributes")) | {
        key.removeprefix("attributes."): value
        for key, value in record.items()
        if key.startswith("attributes.") and value is not None
    }
    if kind := tj.first_text(record, "span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    resource = tj.load_dict(record.get("resource"))
    scope = tj.first(record, "scope", "instrumentation_scope", "instrumentationScope")
    yield otlp.read_span(
        {**record, "attributes": flattened(attributes)},
        otlp.attributes(resource.get("attributes")) or resource,
        tj.first_text(tj.load_dict(scope), "name"),
    )
