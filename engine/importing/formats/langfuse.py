"""Langfuse traces and observations: the download, the public API and its batches, blob exports."""

import re
from collections.abc import Iterator

from replay_engine.importing.fields import Malformed, moment, scalars
from replay_engine.importing.spans import HEADER, Span, present
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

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
        record = tj.load_dict(record["body"])
        if what != "trace":
            yield from _observation({"type": what.upper(), **_camel(record)}, None)
            return
    if _is_observation(record):
        yield from _observation(_camel(record), None)
        return
    trace = _camel(tj.load_dict(record.get("trace")) or record)
    trace_id = tj.first_text(trace, "id")
    if trace_id:
        yield Span(
            "langfuse",
            trace_id,
            HEADER,
            name=tj.first_text(trace, "name"),
            stated=present(input=_payload(trace, "input"), output=_payload(trace, "output")),
            tags=_tags(trace, trace_id),
        )
    # The download lists observations twice, and only the outer list has inputs and outputs.
    inner = tj.load_dicts(trace.get("observations")) if "trace" in record else []
    for observation in inner + tj.load_dicts(record.get("observations")):
        yield from _observation(_camel(observation), trace_id)


def _ingested(record: dict[str, Json]) -> str | None:
    """What an event of the ingestion API, such as `generation-update`, is about."""
    event = re.fullmatch(r"([a-z]+)-(?:create|update|log)", tj.first_text(record, "type") or "")
    return event[1] if event and "body" in record else None


def _is_observation(record: dict[str, Json]) -> bool:
    typed = (tj.first_text(record, "type") or "").upper() in _TYPES
    return typed and "id" in record and ("traceId" in record or "trace_id" in record)


def _is_trace(record: dict[str, Json]) -> bool:
    marks = {"bookmarked", "htmlPath", "public", "projectId", "project_id"}
    is_score = "dataType" in record or "data_type" in record
    return record.keys() >= {"id", "timestamp"} and bool(marks & record.keys()) and not is_score


def _camel(record: dict[str, Json]) -> dict[str, Json]:
    """Blob exports and the Python SDK spell the API's fields with underscores."""
    return {re.sub(r"_(.)", lambda m: m[1].upper(), key): value for key, value in record.items()}


def _observation(row: dict[str, Json], trace_id: str | None) -> Iterator[Span]:
    trace_id, span_id = tj.first_text(row, "traceId") or trace_id, tj.first_text(row, "id")
    if not (trace_id and span_id):
        raise Malformed(
            f"the observation {tj.first_text(row, 'name') or ''!r} has no id or no trace id"
        )
    if name := tj.first_text(row, "traceName"):
        yield Span("langfuse", trace_id, HEADER, name=name, tags=_tags(row, trace_id))
    metadata = tj.load_dict(row.get("metadata"))
    attributes = tj.load_dict(metadata.get("attributes")) | {
        key.removeprefix("attributes."): value
        for key, value in metadata.items()
        if key.startswith("attributes.")
    }
    kind = _KINDS.get((tj.first_text(row, "type") or "").upper())
    given, tools = _split_tools(_payload(row, "input"))
    request = tj.load_dict(row.get("modelParameters")) | present(
        tools=tools or tj.first(metadata, "tools") or _definitions(row) or None
    )
    usage = tj.load_dict(row.get("usageDetails")) or tj.load_dict(row.get("usage"))
    start = moment(row, "startTime")
    is_event = tj.first_text(row, "type") == "EVENT"
    yield Span(
        "langfuse",
        trace_id,
        span_id,
        parent=tj.first_text(row, "parentObservationId"),
        name=tj.first_text(row, "name") or ("" if start else None),
        start_us=start,
        end_us=start if is_event else moment(row, "endTime"),
        error=(tj.first_text(row, "statusMessage") or "") if row.get("level") == "ERROR" else None,
        scope=tj.first_text(tj.load_dict(metadata.get("scope")), "name"),
        attributes=attributes,
        stated=present(
            kind=kind,
            input=given,
            output=_payload(row, "output"),
            model=tj.first_text(metadata, "ls_model_name"),
            label=tj.first_text(row, "model", "providedModelName"),
            request=request or None,
            usage=_sum_buckets(usage, row) or None,
        ),
        tags={"trace_id": trace_id},
        # The ingestion API also takes the provider's usage object in place of buckets.
        provider_usage=None if "input" in usage else usage,
    )


def _payload(row: dict[str, Json], key: str) -> Json:
    """Exports give it as JSON text, and the download encodes a trace's once more."""
    value = row.get(key)
    if isinstance(value, str) and value.startswith('"'):
        value = tj.load(value)
    return None if value == "" else tj.load_container(value)


def _split_tools(given: Json) -> tuple[Json, list[Json]]:
    """The LangChain handler appends each tool's definition to the input, as a tool message."""
    tools = [message["content"] for message in tj.load_list(given) if _is_definition(message)]
    return ([m for m in given if not _is_definition(m)], tools) if tools else (given, [])


def _is_definition(message: Json) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _definitions(row: dict[str, Json]) -> list[Json]:
    named = tj.load_dict(row.get("toolDefinitions"))
    return [{**tj.load_dict(definition), "name": name} for name, definition in named.items()]


def _sum_buckets(details: dict[str, Json], row: dict[str, Json]) -> dict[str, Json]:
    """Langfuse's buckets do not overlap: every one with `input` in its name adds to the input."""
    buckets = {
        key: tokens
        for key in details
        if "cost" not in key.lower() and (tokens := tj.load_count(details.get(key)))
    }

    def total(*words: str) -> int | None:
        chosen = (tokens for key, tokens in buckets.items() if any(w in key for w in words))
        return sum(chosen) or None

    cached = total("cache_read", "cached")
    return present(
        input_tokens=total("input") or tj.load_count(row.get("promptTokens")),
        output_tokens=total("output") or tj.load_count(row.get("completionTokens")),
        input_tokens_details={"cached_tokens": cached} if cached else None,
    )


def _tags(row: dict[str, Json], trace_id: str) -> dict[str, str]:
    labels = [label for label in tj.load_list(row.get("tags")) if isinstance(label, str)]
    scores = {
        f"score.{tj.first_text(score, 'name')}": score.get("stringValue") or score.get("value")
        for score in tj.load_dicts(row.get("scores"))
        if not score.get("observationId")
    }
    named = {
        "trace_id": trace_id,
        "conversation": tj.first_text(row, "sessionId"),
        "user": tj.first_text(row, "userId"),
        "environment": tj.first_text(row, "environment"),
        "release": tj.first_text(row, "release"),
    }
    own = {} if "traceName" in row else tj.load_dict(row.get("metadata"))
    return scalars(dict.fromkeys(labels, True) | own | scores | present(**named))
