"""Interprets a span's attributes by every convention at once, as instrumentation mixes them."""

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import cast

from replay_engine.importing.chat.messages import tool_message
from replay_engine.importing.chat.payloads import CallInfo, read_request, read_response
from replay_engine.importing.chat.turns import Notes, join_assistant_turns
from replay_engine.importing.conventions import genai, openinference, vercel
from replay_engine.importing.spans import Span, SpanKind
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.neutral import Usage
from replay_engine.providers.usage import larger_usage, read_usage
from replay_engine.stored import Stored

CONVENTIONS = (vercel.read, openinference.read, genai.read)
"""Each reads what it knows of a span. Where two disagree, the earlier one is believed."""

_ADK = "gcp.vertex.agent."
# What OpenLLMetry and the OpenTelemetry exporters of Langfuse and LangSmith call things.
_KIND = ("traceloop.span.kind", "langfuse.observation.type", "langsmith.span.kind")
_INPUT = ("traceloop.entity.input", "langfuse.observation.input", "request_data")
_OUTPUT = ("traceloop.entity.output", "langfuse.observation.output", "response_data")
_KINDS = {"llm": "model", "generation": "model", "tool": "tool", "agent": "agent"}


def read_span(span: Span, notes: Notes) -> CallInfo:
    info = reduce(or_, (read(span, notes) for read in CONVENTIONS))
    kind = info.kind
    # A span that OpenInference calls a chain is not a model call, even if it names a model.
    if tj.get_text(span.attributes, openinference.KIND) == "CHAIN" and kind == "model":
        kind = None
    named = _KINDS.get((tj.get_text(span.attributes, *_KIND) or "").lower())
    kind = kind or cast(SpanKind | None, span.native.get("kind") or named)
    if kind == "model":
        info = info | _native_model(span, notes)
        info = replace(info, turns=join_assistant_turns(info.turns), usage=_usage(info.usage, span))
        if "embed" in (info.model or info.label or "").lower():
            return CallInfo("embedding")
    else:
        info = _unwrap_tool_message(replace(info, kind=kind) | _native_call(span), span, notes)
        kind = info.kind
    return replace(info, kind=kind, error=info.error if span.error is None else span.error)


def _native_model(span: Span, notes: Notes) -> CallInfo:
    fields, native = span.attributes, span.native
    given = tj.get(native, "input") or tj.get(fields, _ADK + "llm_request", *_INPUT)
    output = tj.get(native, "output") or tj.get(fields, _ADK + "llm_response", *_OUTPUT)
    label = tj.get_text(native, "label") or tj.get_text(fields, "langfuse.observation.model.name")
    return (
        CallInfo(model=tj.get_text(native, "model"), label=label)
        | read_request(given, notes)
        | read_request(tj.get_dict(native, "request"), notes)
        # A failed call's output is the error's text, which the model never said.
        | read_response(output if span.error is None else None, notes)
    )


def _usage(known: Usage, span: Span) -> Usage:
    """Fills in counts from the tracing tool's sums, which can include the cache twice."""
    known = larger_usage(known, read_usage(span.provider_usage))
    summed = read_usage(span.native.get("usage"))
    input_ = summed.input if known.input is None or known.input < (summed.cached or 0) else None
    output = summed.output if known.output is None else None
    return larger_usage(known, Usage(input_, summed.cached, output))


def _native_call(span: Span) -> CallInfo:
    fields, native = span.attributes, span.native
    given = tj.get(fields, _ADK + "tool_call_args", *_INPUT, "gen_ai.prompt")
    output = tj.get(fields, _ADK + "tool_response", *_OUTPUT, "gen_ai.completion")
    output = native.get("output", tj.load_container(output))
    return CallInfo(
        name=tj.get_text(fields, "traceloop.entity.name"),
        input=native.get("input", tj.load_container(given)),
        output=None if output is None and "output" not in native else Stored(output),
        call_id=tj.get_text(native, "call_id"),
    )


def _unwrap_tool_message(info: CallInfo, span: Span, notes: Notes) -> CallInfo:
    """Takes a result out of LangChain's `ToolMessage`, which also marks a plain span as a tool."""
    if info.kind == "tool" and (span.name or "").endswith(("(merged)", "(merged tools)")):
        return CallInfo()  # ADK's summary of parallel calls that have spans of their own
    output = info.output.value if info.output else None
    if isinstance(output, dict) and "output" in output and len(output) <= 2:
        output = output["output"]
    message = tool_message(output, notes) if isinstance(output, dict) else None
    if message is None or not (info.kind == "tool" or message.name == span.name):
        return info
    return replace(
        info,
        kind="tool",
        output=Stored(message.result),
        call_id=info.call_id or message.call_id,
        error=message.content if message.failed else None,
    )
