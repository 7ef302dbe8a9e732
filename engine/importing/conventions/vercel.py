"""The Vercel AI SDK's `ai.*` attributes."""

from replay_engine.importing.chat.messages import read_answer, read_messages
from replay_engine.importing.chat.parameters import read_parameters, read_tools, schema_format
from replay_engine.importing.chat.payloads import CallInfo
from replay_engine.importing.chat.turns import Notes
from replay_engine.importing.spans import Span
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.neutral import Usage
from replay_engine.providers.usage import larger_usage, read_usage, read_usage_attributes
from replay_engine.stored import Stored


def read(span: Span, notes: Notes) -> CallInfo:
    fields = span.attributes
    operation = tj.get_text(fields, "ai.operationId", "operation.name") or span.name or ""
    operation = operation.partition(" ")[0]
    if operation == "ai.toolCall":
        result = tj.get(fields, "ai.toolCall.result", "ai.toolCall.output")
        return CallInfo(
            "tool",
            tj.get_text(fields, "ai.toolCall.name"),
            tj.load(tj.get(fields, "ai.toolCall.args", "ai.toolCall.input")),
            None if result is None else Stored(tj.load(result)),
            tj.get_text(fields, "ai.toolCall.id"),
        )
    if operation.startswith("ai.embed"):
        return CallInfo("embedding")
    if not operation.startswith(("ai.generate", "ai.stream")):
        return CallInfo()
    if operation.endswith((".doGenerate", ".doStream")):
        return _model(fields, notes)
    # The outer span is the SDK's tool loop. It repeats the last answer, but calls no model.
    answer = tj.get(fields, "ai.response.text", "ai.result.text")
    if answer is None:
        answer = tj.load_container(tj.get(fields, "ai.response.object", "ai.result.object"))
    schema, name = tj.get_dict(fields, "ai.schema"), tj.get_text(fields, "ai.schema.name")
    return CallInfo(
        "agent",
        tj.get_text(fields, "ai.telemetry.functionId") or operation,
        tj.load_container(fields.get("ai.prompt")),
        None if answer is None else Stored(answer),
        parameters={"response_format": schema_format(schema, name)} if schema else {},
    )


def _model(fields: tj.Object, notes: Notes) -> CallInfo:
    text = tj.get(
        fields, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"
    )
    calls = tj.get_list(fields, "ai.response.toolCalls", "ai.result.toolCalls")
    answer = [{"content": text or None, "tool_calls": calls}] if text is not None or calls else []
    settings = tj.with_prefix(fields, "ai.settings.")
    return CallInfo(
        "model",
        model=tj.get_text(fields, "ai.model.id"),
        revision=tj.get_text(fields, "ai.response.model"),
        turns=read_messages(tj.get_list(fields, "ai.prompt.messages"), notes),
        tools=read_tools(fields.get("ai.prompt.tools"), notes),
        parameters=read_parameters({**settings, "tool_choice": fields.get("ai.prompt.toolChoice")}),
        reply=read_answer(answer, notes, "assistant"),
        response_id=tj.get_text(fields, "ai.response.id"),
        finish=tj.get_text(fields, "ai.response.finishReason", "ai.finishReason"),
        usage=_usage(fields),
    )


def _usage(fields: tj.Object) -> Usage:
    """Before version 6, the SDK gives some cache counts only in the provider's metadata."""
    provider = next(iter(tj.get_dict(fields, "ai.response.providerMetadata").values()), None)
    raw = tj.as_dict(tj.at(provider, "usage"))
    counts = {f"ai.usage.{name}": value for name, value in (tj.as_dict(provider) | raw).items()}
    return larger_usage(read_usage(raw), read_usage_attributes(counts | fields))
