"""Spans and log records with no envelope: console exporters, test dumps, Phoenix."""

from collections.abc import Iterator

from replay_engine.importing.fields import flatten, without_none
from replay_engine.importing.formats import otlp
from replay_engine.importing.spans import Span
from replay_engine.providers import tolerant_json as tj

_IDS = {"span_id", "spanId", "context.span_id"}


def recognises(record: tj.Object) -> bool:
    context = tj.get_dict(record, "context", "spanContext", "_spanContext")
    in_javascript = record.keys() >= {"traceId", "id", "attributes"}
    return bool(_IDS & (record.keys() | context.keys())) or in_javascript


def read(record: tj.Object) -> Iterator[Span]:
    if "body" in record and "name" not in record:
        yield from otlp.read_log(record)
        return
    # Phoenix nests attributes in its API, and makes a column of each in a data frame.
    columns = without_none(**tj.with_prefix(record, "attributes."))
    attributes = otlp.attributes(record.get("attributes")) | columns
    if kind := tj.get_text(record, "span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    resource = tj.get_dict(record, "resource")
    resource = otlp.attributes(resource.get("attributes")) or resource
    scope = tj.get_dict(record, "scope", "instrumentation_scope", "instrumentationScope")
    span = {**record, "attributes": flatten(attributes)}
    yield otlp.read_span(span, resource, tj.get_text(scope, "name"))
