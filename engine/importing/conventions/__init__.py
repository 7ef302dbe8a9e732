"""Reads a span by every convention that it follows. Instrumentation often mixes several."""

from dataclasses import replace
from typing import cast

from replay_engine.importing.chat.messages import tool_message
from replay_engine.importing.chat.payloads import (
    Kind,
    Reading,
    read_request,
    read_response,
    read_usage,
)
from replay_engine.importing.chat.turns import Gaps, joined
from replay_engine.importing.conventions import genai, openinference, vercel
from replay_engine.importing.shapes import pick, structured, table, word
from replay_engine.importing.spans import Span
from replay_engine.stored import Stored

_ADK = "gcp.vertex.agent."
# What OpenLLMetry and the OpenTelemetry exporters of Langfuse and LangSmith call things.
_KIND = ("traceloop.span.kind", "langfuse.observation.type", "langsmith.span.kind")
_INPUT = ("traceloop.entity.input", "langfuse.observation.input", "request_data")
_OUTPUT = ("traceloop.entity.output", "langfuse.observation.output", "response_data")
_KINDS: dict[str, Kind] = {"llm": "model", "generation": "model", "tool": "tool", "agent": "agent"}


def read_span(span: Span, gaps: Gaps) -> Reading:
    reading = vercel.read(span, gaps) | openinference.read(span, gaps) | genai.read(span, gaps)
    kind = reading.kind
    # A convention that calls the span a chain outweighs a guess from the model's name on it.
    if word(span.attributes, openinference.KIND) == "CHAIN" and kind == "model":
        kind = None
    kind = kind or cast(Kind | None, span.stated.get("kind"))
    kind = kind or _KINDS.get((word(span.attributes, *_KIND) or "").lower())
    if kind == "model":
        reading = reading | _stated_model(span, gaps)
        reading = replace(reading, turns=joined(reading.turns))
        if "embed" in (reading.model or reading.label or "").lower():
            return Reading("embedding")
    else:
        reading = _unwrapped(replace(reading, kind=kind) | _stated_call(span), span, gaps)
        kind = reading.kind
    return replace(reading, kind=kind, error=reading.error if span.error is None else span.error)


def _stated_model(span: Span, gaps: Gaps) -> Reading:
    fields, stated = span.attributes, span.stated
    given = pick(stated, "input") or pick(fields, _ADK + "llm_request", *_INPUT)
    made = pick(stated, "output") or pick(fields, _ADK + "llm_response", *_OUTPUT)
    return (
        Reading(
            model=word(stated, "model"),
            label=word(stated, "label") or word(fields, "langfuse.observation.model.name"),
        )
        | read_request(given, gaps)
        | read_request(table(stated.get("request")), gaps)
        # A failed call's output is the error's text, which the model never said.
        | read_response(made if span.error is None else None, gaps)
        | read_usage(table(stated.get("usage")))
    )


def _stated_call(span: Span) -> Reading:
    fields, stated = span.attributes, span.stated
    given = pick(fields, _ADK + "tool_call_args", *_INPUT, "gen_ai.prompt")
    made = structured(pick(fields, _ADK + "tool_response", *_OUTPUT, "gen_ai.completion"))
    made = stated.get("output", made)
    return Reading(
        name=word(fields, "traceloop.entity.name"),
        input=stated.get("input", structured(given)),
        output=None if made is None and "output" not in stated else Stored(made),
        call_id=word(stated, "call_id"),
    )


def _unwrapped(reading: Reading, span: Span, gaps: Gaps) -> Reading:
    """Takes a result out of LangChain's `ToolMessage`, which also marks a plain span as a tool."""
    if reading.kind == "tool" and (span.name or "").endswith(("(merged)", "(merged tools)")):
        return Reading()  # ADK's summary of parallel calls that have spans of their own
    output = reading.output.value if reading.output else None
    if isinstance(output, dict) and "output" in output and len(output) <= 2:
        output = output["output"]
    message = tool_message(output, gaps) if isinstance(output, dict) else None
    if message is None or not (reading.kind == "tool" or message.name == span.name):
        return reading
    return replace(
        reading,
        kind="tool",
        output=Stored(message.result),
        call_id=reading.call_id or message.call_id,
        error=message.content if message.failed else None,
    )
