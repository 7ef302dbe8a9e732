"""Langfuse traces and observations: the download, the public API and its batches, blob exports."""

import re
from collections.abc import Iterator

from replay_engine.importing.fields import FormatError, as_tags, read_time, without_none
from replay_engine.importing.spans import HEADER, Span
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


def recognises(record: tj.Object) -> bool:
    is_stored = "observations" in record or _is_observation(record) or _is_trace(record)
    return is_stored or _ingestion_subject(record) is not None


def read(record: tj.Object) -> Iterator[Span]:
    if what := _ingestion_subject(record):
        if what in ("score", "sdk"):
            return
        record = tj.load_dict(record["body"])
        if what != "trace":
            yield from _observation({"type": what.upper(), **_camel_case(record)}, None)
            return
    if _is_observation(record):
        yield from _observation(_camel_case(record), None)
        return
    trace = _camel_case(tj.get_dict(record, "trace") or record)
    trace_id = tj.get_text(trace, "id")
    if trace_id:
        yield Span(
            "langfuse",
            trace_id,
            HEADER,
            name=tj.get_text(trace, "name"),
            native=without_none(input=_payload(trace, "input"), output=_payload(trace, "output")),
            tags=_tags(trace, trace_id),
        )
    # The download lists observations twice, and only the outer list has inputs and outputs.
    inner = tj.get_dicts(trace, "observations") if "trace" in record else []
    for observation in inner + tj.get_dicts(record, "observations"):
        yield from _observation(_camel_case(observation), trace_id)


def _ingestion_subject(record: tj.Object) -> str | None:
    """What an event of the ingestion API, such as `generation-update`, is about."""
    event = re.fullmatch(r"([a-z]+)-(?:create|update|log)", tj.get_text(record, "type") or "")
    return event[1] if event and "body" in record else None


def _is_observation(record: tj.Object) -> bool:
    typed = (tj.get_text(record, "type") or "").upper() in _TYPES
    return typed and "id" in record and ("traceId" in record or "trace_id" in record)


def _is_trace(record: tj.Object) -> bool:
    marks = {"bookmarked", "htmlPath", "public", "projectId", "project_id"}
    is_score = "dataType" in record or "data_type" in record
    return record.keys() >= {"id", "timestamp"} and bool(marks & record.keys()) and not is_score


def _camel_case(record: tj.Object) -> tj.Object:
    """Converts the keys of blob exports and of the Python SDK, which use underscores."""
    return {re.sub(r"_(.)", lambda m: m[1].upper(), key): value for key, value in record.items()}


def _observation(row: tj.Object, trace_id: str | None) -> Iterator[Span]:
    trace_id, span_id = tj.get_text(row, "traceId") or trace_id, tj.get_text(row, "id")
    name = tj.get_text(row, "name")
    if not (trace_id and span_id):
        raise FormatError(f"the observation {name or ''!r} has no id or no trace id")
    if trace_name := tj.get_text(row, "traceName"):
        yield Span("langfuse", trace_id, HEADER, name=trace_name, tags=_tags(row, trace_id))
    metadata = tj.get_dict(row, "metadata")
    attributes = tj.get_dict(metadata, "attributes") | tj.with_prefix(metadata, "attributes.")
    kind = _KINDS.get((tj.get_text(row, "type") or "").upper())
    given, tools = _split_tools(_payload(row, "input"))
    tools = tools or metadata.get("tools") or _definitions(row)
    request = tj.get_dict(row, "modelParameters") | without_none(tools=tools or None)
    usage = tj.get_dict(row, "usageDetails") or tj.get_dict(row, "usage")
    start = read_time(row, "startTime")
    is_event = tj.get_text(row, "type") == "EVENT"
    yield Span(
        "langfuse",
        trace_id,
        span_id,
        parent=tj.get_text(row, "parentObservationId"),
        name=name or ("" if start else None),
        start_us=start,
        end_us=start if is_event else read_time(row, "endTime"),
        error=(tj.get_text(row, "statusMessage") or "") if row.get("level") == "ERROR" else None,
        scope=tj.get_text(tj.get_dict(metadata, "scope"), "name"),
        attributes=attributes,
        native=without_none(
            kind=kind,
            input=given,
            output=_payload(row, "output"),
            model=tj.get_text(metadata, "ls_model_name"),
            label=tj.get_text(row, "model", "providedModelName"),
            request=request or None,
            usage=_sum_buckets(usage, row) or None,
        ),
        tags={"trace_id": trace_id},
        # The ingestion API also takes the provider's usage object in place of buckets.
        provider_usage=None if "input" in usage else usage,
    )


def _payload(row: tj.Object, key: str) -> Json:
    """Reads an input or output. Exports give JSON text, and a download encodes it twice."""
    value = row.get(key)
    if isinstance(value, str) and value.startswith('"'):
        value = tj.load(value)
    return None if value == "" else tj.load_container(value)


def _split_tools(given: Json) -> tuple[Json, list[Json]]:
    """Takes out the tool definitions that the LangChain handler appends as tool messages."""
    tools = [message["content"] for message in tj.load_list(given) if _is_definition(message)]
    return ([m for m in given if not _is_definition(m)], tools) if tools else (given, [])


def _is_definition(message: Json) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _definitions(row: tj.Object) -> list[Json]:
    named = tj.get_dict(row, "toolDefinitions")
    return [{**tj.load_dict(definition), "name": name} for name, definition in named.items()]


def _sum_buckets(usage: tj.Object, row: tj.Object) -> tj.Object:
    """Adds up Langfuse's usage buckets, which do not overlap, into OpenAI's shape."""
    buckets = {key: tj.load_count(n) or 0 for key, n in usage.items() if "cost" not in key.lower()}

    def total(*words: str) -> int | None:
        return sum(n for key, n in buckets.items() if any(word in key for word in words)) or None

    cached = total("cache_read", "cached")
    return without_none(
        input_tokens=total("input") or tj.load_count(row.get("promptTokens")),
        output_tokens=total("output") or tj.load_count(row.get("completionTokens")),
        input_tokens_details={"cached_tokens": cached} if cached else None,
    )


def _tags(row: tj.Object, trace_id: str) -> dict[str, str]:
    scores = {
        f"score.{tj.get_text(score, 'name')}": score.get("stringValue") or score.get("value")
        for score in tj.get_dicts(row, "scores")
        if not score.get("observationId")
    }
    named = {
        "trace_id": trace_id,
        "conversation": tj.get_text(row, "sessionId"),
        "user": tj.get_text(row, "userId"),
        "environment": tj.get_text(row, "environment"),
        "release": tj.get_text(row, "release"),
    }
    own = {} if "traceName" in row else tj.get_dict(row, "metadata")
    return as_tags(own | scores | without_none(**named), row.get("tags"))
