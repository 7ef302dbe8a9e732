"""The Vercel AI SDK's `ai.*` attributes."""

from replay_engine.importing.chat.messages import read_messages
from replay_engine.importing.chat.parameters import read_parameters, read_tools, schema_format
from replay_engine.importing.chat.payloads import Reading, first_reply
from replay_engine.importing.chat.turns import Gaps
from replay_engine.importing.shapes import count, decoded, items, pick, structured, table, word
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.stored import Stored


def read(span: Span, gaps: Gaps) -> Reading:
    fields = span.attributes
    operation = word(fields, "ai.operationId", "operation.name") or span.name or ""
    operation = operation.partition(" ")[0]
    if operation == "ai.toolCall":
        result = pick(fields, "ai.toolCall.result", "ai.toolCall.output")
        return Reading(
            "tool",
            word(fields, "ai.toolCall.name"),
            decoded(pick(fields, "ai.toolCall.args", "ai.toolCall.input")),
            None if result is None else Stored(decoded(result)),
            word(fields, "ai.toolCall.id"),
        )
    if operation.startswith("ai.embed"):
        return Reading("embedding")
    if not operation.startswith(("ai.generate", "ai.stream")):
        return Reading()
    if operation.endswith((".doGenerate", ".doStream")):
        return _model(fields, gaps)
    # The outer span is the SDK's tool loop. It repeats the last answer, but calls no model.
    answer = pick(fields, "ai.response.text", "ai.result.text")
    if answer is None:
        answer = structured(pick(fields, "ai.response.object", "ai.result.object"))
    schema, name = table(fields.get("ai.schema")), word(fields, "ai.schema.name")
    return Reading(
        "agent",
        word(fields, "ai.telemetry.functionId") or operation,
        structured(fields.get("ai.prompt")),
        None if answer is None else Stored(answer),
        parameters={"response_format": schema_format(schema, name)} if schema else {},
    )


def _model(fields: dict[str, Json], gaps: Gaps) -> Reading:
    text = pick(
        fields, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"
    )
    calls = items(pick(fields, "ai.response.toolCalls", "ai.result.toolCalls"))
    answer = [{"content": text or None, "tool_calls": calls}] if text is not None or calls else []
    settings = {
        key.removeprefix("ai.settings."): value
        for key, value in fields.items()
        if key.startswith("ai.settings.")
    }
    return Reading(
        "model",
        model=word(fields, "ai.model.id"),
        revision=word(fields, "ai.response.model"),
        turns=read_messages(items(fields.get("ai.prompt.messages")), gaps),
        tools=read_tools(fields.get("ai.prompt.tools"), gaps),
        parameters=read_parameters({**settings, "tool_choice": fields.get("ai.prompt.toolChoice")}),
        reply=first_reply(read_messages(answer, gaps, "assistant")),
        response_id=word(fields, "ai.response.id"),
        finish=word(fields, "ai.response.finishReason", "ai.finishReason"),
        input_tokens=count(fields, "ai.usage.inputTokens", "ai.usage.promptTokens"),
        cached_tokens=count(fields, "ai.usage.cachedInputTokens"),
        output_tokens=count(fields, "ai.usage.outputTokens", "ai.usage.completionTokens"),
    )
