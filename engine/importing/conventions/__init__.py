"""Reads a span by every convention that it follows. Instrumentation often mixes several."""

from dataclasses import replace
from typing import cast

from replay_engine.importing.chat.messages import tool_message
from replay_engine.importing.chat.payloads import Kind, Reading, read_request, read_response
from replay_engine.importing.chat.turns import Gaps, joined
from replay_engine.importing.conventions import genai, openinference, vercel
from replay_engine.importing.spans import Span
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.neutral import Usage
from replay_engine.providers.usage import larger_usage, read_usage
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
    if tj.first_text(span.attributes, openinference.KIND) == "CHAIN" and kind == "model":
        kind = None
    kind = kind or cast(Kind | None, span.stated.get("kind"))
    kind = kind or _KINDS.get((tj.first_text(span.attributes, *_KIND) or "").lower())
    if kind == "model":
        reading = reading | _stated_model(span, gaps)
        reading = replace(reading, turns=joined(reading.turns), usage=_usage(reading.usage, span))
        if "embed" in (reading.model or reading.label or "").lower():
            return Reading("embedding")
    else:
        reading = _unwrapped(replace(reading, kind=kind) | _stated_call(span), span, gaps)
        kind = reading.kind
    return replace(reading, kind=kind, error=reading.error if span.error is None else span.error)


def _stated_model(span: Span, gaps: Gaps) -> Reading:
    fields, stated = span.attributes, span.stated
    given = tj.first(stated, "input") or tj.first(fields, _ADK + "llm_request", *_INPUT)
    made = tj.first(stated, "output") or tj.first(fields, _ADK + "llm_response", *_OUTPUT)
    return (
        Reading(
            model=tj.first_text(stated, "model"),
            label=tj.first_text(stated, "label")
            or tj.first_text(fields, "langfuse.observation.model.name"),
        )
        | read_request(given, gaps)
        | read_request(tj.load_dict(stated.get("request")), gaps)
        # A failed call's output is the error's text, which the model never said.
        | read_response(made if span.error is None else None, gaps)
    )


def _usage(known: Usage, span: Span) -> Usage:
    """Completes the counts from the tracing tool's own.

    Those come last, because Langfuse's sums can include the cached tokens twice.
    """
    known = larger_usage(known, read_usage(span.provider_usage))
    summed = read_usage(span.stated.get("usage"))
    input_ = summed.input if known.input is None or known.input < (summed.cached or 0) else None
    output = summed.output if known.output is None else None
    return larger_usage(known, Usage(input_, summed.cached, output))


def _stated_call(span: Span) -> Reading:
    fields, stated = span.attributes, span.stated
    given = tj.first(fields, _ADK + "tool_call_args", *_INPUT, "gen_ai.prompt")
    made = tj.load_container(
        tj.first(fields, _ADK + "tool_response", *_OUTPUT, "gen_ai.completion")
    )
    made = stated.get("output", made)
    return Reading(
        name=tj.first_text(fields, "traceloop.entity.name"),
        input=stated.get("input", tj.load_container(given)),
        output=None if made is None and "output" not in stated else Stored(made),
        call_id=tj.first_text(stated, "call_id"),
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
