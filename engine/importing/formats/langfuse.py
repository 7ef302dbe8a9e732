"""Langfuse traces and observations: the download, the public API and its batches, blob exports."""

import re
from collections.abc import Iterator

from replay_engine.importing.shapes import (
    Malformed,
    count,
    decoded,
    items,
    moment,
    pick,
    scalars,
    structured,
    table,
    tables,
    word,
)
from replay_engine.importing.spans import HEADER, Span, present
from replay_engine.jsontext import Json

_KINDS = {
    "GENERATION": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "EMBEDDING": "embedding",
    "RETRIEVER": "retrieval",
}
_TYPES = {*_KINDS, "SPAN", "EVENT", "CHAIN", "EVALUATOR", "GUARDRAIL"}


def recognises(record: dict[str, Json]) -> bool:
    is_stored = "observations" in record or _is_observation(record) or _is_trace(record)
    return is_stored or _ingested(record) is not None


def spans(record: dict[str, Json]) -> Iterator[Span]:
    if what := _ingested(record):
        if what in ("score", "sdk"):
            return
        record = table(record["body"])
        if what != "trace":
            yield from _observation({"type": what.upper(), **_camel(record)}, None)
            return
    if _is_observation(record):
        yield from _observation(_camel(record), None)
        return
    trace = _camel(table(record.get("trace")) or record)
    trace_id = word(trace, "id")
    if trace_id:
        yield Span(
            "langfuse",
            trace_id,
            HEADER,
            name=word(trace, "name"),
            stated=present(input=_payload(trace, "input"), output=_payload(trace, "output")),
            tags=_tags(trace, trace_id),
        )
    # The download lists observations twice, and only the outer list has inputs and outputs.
    inner = tables(trace.get("observations")) if "trace" in record else []
    for observation in inner + tables(record.get("observations")):
        yield from _observation(_camel(observation), trace_id)


def _ingested(record: dict[str, Json]) -> str | None:
    """What an event of the ingestion API, such as `generation-update`, is about."""
    event = re.fullmatch(r"([a-z]+)-(?:create|update|log)", word(record, "type") or "")
    return event[1] if event and "body" in record else None


def _is_observation(record: dict[str, Json]) -> bool:
    typed = (word(record, "type") or "").upper() in _TYPES
    return typed and "id" in record and ("traceId" in record or "trace_id" in record)


def _is_trace(record: dict[str, Json]) -> bool:
    marks = {"bookmarked", "htmlPath", "public", "projectId", "project_id"}
    is_score = "dataType" in record or "data_type" in record
    return record.keys() >= {"id", "timestamp"} and bool(marks & record.keys()) and not is_score


def _camel(record: dict[str, Json]) -> dict[str, Json]:
    """Blob exports and the Python SDK spell the API's fields with underscores."""
    return {re.sub(r"_(.)", lambda m: m[1].upper(), key): value for key, value in record.items()}


def _observation(row: dict[str, Json], trace_id: str | None) -> Iterator[Span]:
    trace_id, span_id = word(row, "traceId") or trace_id, word(row, "id")
    if not (trace_id and span_id):
        raise Malformed(f"the observation {word(row, 'name') or ''!r} has no id or no trace id")
    if name := word(row, "traceName"):
        yield Span("langfuse", trace_id, HEADER, name=name, tags=_tags(row, trace_id))
    metadata = table(row.get("metadata"))
    attributes = table(metadata.get("attributes")) | {
        key.removeprefix("attributes."): value
        for key, value in metadata.items()
        if key.startswith("attributes.")
    }
    kind = _KINDS.get((word(row, "type") or "").upper())
    given, tools = _split_tools(_payload(row, "input"))
    request = table(row.get("modelParameters")) | present(
        tools=tools or pick(metadata, "tools") or _definitions(row) or None
    )
    start = moment(row, "startTime")
    is_event = word(row, "type") == "EVENT"
    yield Span(
        "langfuse",
        trace_id,
        span_id,
        parent=word(row, "parentObservationId"),
        name=word(row, "name") or ("" if start else None),
        start_us=start,
        end_us=start if is_event else moment(row, "endTime"),
        error=(word(row, "statusMessage") or "") if row.get("level") == "ERROR" else None,
        scope=word(table(metadata.get("scope")), "name"),
        attributes=attributes,
        stated=present(
            kind=kind,
            input=given,
            output=_payload(row, "output"),
            model=word(metadata, "ls_model_name"),
            label=word(row, "model", "providedModelName"),
            request=request or None,
            usage=_usage(row) or None,
        ),
        tags={"trace_id": trace_id},
    )


def _payload(row: dict[str, Json], key: str) -> Json:
    """Exports give it as JSON text, and the download encodes a trace's once more."""
    value = row.get(key)
    if isinstance(value, str) and value.startswith('"'):
        value = decoded(value)
    return None if value == "" else structured(value)


def _split_tools(given: Json) -> tuple[Json, list[Json]]:
    """The LangChain handler appends each tool's definition to the input, as a tool message."""
    tools = [message["content"] for message in items(given) if _is_definition(message)]
    return ([m for m in given if not _is_definition(m)], tools) if tools else (given, [])


def _is_definition(message: Json) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _definitions(row: dict[str, Json]) -> list[Json]:
    named = table(row.get("toolDefinitions"))
    return [{**table(definition), "name": name} for name, definition in named.items()]


def _usage(row: dict[str, Json]) -> dict[str, Json]:
    """Langfuse's buckets do not overlap: every one with `input` in its name adds to the input."""
    details = table(row.get("usageDetails")) or table(row.get("usage"))
    buckets = {
        key: tokens
        for key in details
        if "cost" not in key.lower() and (tokens := count(details, key))
    }

    def total(*words: str) -> int | None:
        chosen = (tokens for key, tokens in buckets.items() if any(w in key for w in words))
        return sum(chosen) or None

    cached = total("cache_read", "cached")
    return present(
        input_tokens=total("input") or count(row, "promptTokens"),
        output_tokens=total("output") or count(row, "completionTokens"),
        input_tokens_details={"cached_tokens": cached} if cached else None,
    )


def _tags(row: dict[str, Json], trace_id: str) -> dict[str, str]:
    labels = [label for label in items(row.get("tags")) if isinstance(label, str)]
    scores = {
        f"score.{word(score, 'name')}": score.get("stringValue") or score.get("value")
        for score in tables(row.get("scores"))
        if not score.get("observationId")
    }
    named = {
        "trace_id": trace_id,
        "conversation": word(row, "sessionId"),
        "user": word(row, "userId"),
        "environment": word(row, "environment"),
        "release": word(row, "release"),
    }
    own = {} if "traceName" in row else table(row.get("metadata"))
    return scalars(dict.fromkeys(labels, True) | own | scores | present(**named))
