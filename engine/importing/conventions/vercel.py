"""The Vercel AI SDK's `ai.*` attributes."""

from replay_engine.importing.chat.messages import read_messages
from replay_engine.importing.chat.parameters import read_parameters, read_tools, schema_format
from replay_engine.importing.chat.payloads import Reading, first_reply
from replay_engine.importing.chat.turns import Gaps
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.neutral import Usage
from replay_engine.providers.usage import larger_usage, read_usage, read_usage_attributes
from replay_engine.stored import Stored


def read(span: Span, gaps: Gaps) -> Reading:
    fields = span.attributes
    operation = tj.first_text(fields, "ai.operationId", "operation.name") or span.name or ""
    operation = operation.partition(" ")[0]
    if operation == "ai.toolCall":
        result = tj.first(fields, "ai.toolCall.result", "ai.toolCall.output")
        return Reading(
            "tool",
            tj.first_text(fields, "ai.toolCall.name"),
            tj.load(tj.first(fields, "ai.toolCall.args", "ai.toolCall.input")),
            None if result is None else Stored(tj.load(result)),
            tj.first_text(fields, "ai.toolCall.id"),
        )
    if operation.startswith("ai.embed"):
        return Reading("embedding")
    if not operation.startswith(("ai.generate", "ai.stream")):
        return Reading()
    if operation.endswith((".doGenerate", ".doStream")):
        return _model(fields, gaps)
    # The outer span is the SDK's tool loop. It repeats the last answer, but calls no model.
    answer = tj.first(fields, "ai.response.text", "ai.result.text")
    if answer is None:
        answer = tj.load_container(tj.first(fields, "ai.response.object", "ai.result.object"))
    schema, name = tj.load_dict(fields.get("ai.schema")), tj.first_text(fields, "ai.schema.name")
    return Reading(
        "agent",
        tj.first_text(fields, "ai.telemetry.functionId") or operation,
        tj.load_container(fields.get("ai.prompt")),
        None if answer is None else Stored(answer),
        parameters={"response_format": schema_format(schema, name)} if schema else {},
    )


def _model(fields: dict[str, Json], gaps: Gaps) -> Reading:
    text = tj.first(
        fields, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"
    )
    calls = tj.load_list(tj.first(fields, "ai.response.toolCalls", "ai.result.toolCalls"))
    answer = [{"content": text or None, "tool_calls": calls}] if text is not None or calls else []
    settings = {
        key.removeprefix("ai.settings."): value
        for key, value in fields.items()
        if key.startswith("ai.settings.")
    }
    return Reading(
        "model",
        model=tj.first_text(fields, "ai.model.id"),
        revision=tj.first_text(fields, "ai.response.model"),
        turns=read_messages(tj.load_list(fields.get("ai.prompt.messages")), gaps),
        tools=read_tools(fields.get("ai.prompt.tools"), gaps),
        parameters=read_parameters({**settings, "tool_choice": fields.get("ai.prompt.toolChoice")}),
        reply=first_reply(read_messages(answer, gaps, "assistant")),
        response_id=tj.first_text(fields, "ai.response.id"),
        finish=tj.first_text(fields, "ai.response.finishReason", "ai.finishReason"),
        usage=_usage(fields),
    )


def _usage(fields: dict[str, Json]) -> Usage:
    """Before version 6, the SDK gives some cache counts only in the provider's metadata."""
    provider = next(iter(tj.load_dict(fields.get("ai.response.providerMetadata")).values()), None)
    raw = tj.as_dict(tj.at(provider, "usage"))
    counts = {f"ai.usage.{name}": value for name, value in (tj.as_dict(provider) | raw).items()}
    return larger_usage(read_usage(raw), read_usage_attributes(counts | fields))
