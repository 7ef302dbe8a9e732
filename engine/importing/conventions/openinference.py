"""OpenInference's attributes, as Phoenix and Arize instrumentation writes them."""

from replay_engine.importing.chat.messages import read_messages
from replay_engine.importing.chat.parameters import read_tools
from replay_engine.importing.chat.parts import embedded_parts
from replay_engine.importing.chat.payloads import (
    Kind,
    Reading,
    first_reply,
    read_request,
    read_response,
)
from replay_engine.importing.chat.turns import Gaps
from replay_engine.importing.fields import indexed
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.usage import read_usage_attributes
from replay_engine.stored import Stored

KIND = "openinference.span.kind"

_KINDS: dict[str, Kind] = {
    "LLM": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "EMBEDDING": "embedding",
    "RETRIEVER": "retrieval",
    "RERANKER": "retrieval",
}


def read(span: Span, gaps: Gaps) -> Reading:
    fields = span.attributes
    kind = _KINDS.get((tj.first_text(fields, KIND) or "").upper())
    if kind == "model":
        return _model(fields, gaps)
    output = fields.get("output.value")
    if fields.get("output.mime_type") != "text/plain":
        output = tj.load_container(output)
    names = ("tool.name",) if kind == "tool" else ("agent.name", "graph.node.id")
    return Reading(
        kind,
        tj.first_text(fields, *names) if kind else None,
        _by_name(
            tj.load_container(fields.get("input.value")),
            tj.load_dict(fields.get("tool.parameters")),
        ),
        None if output is None else Stored(output),
        tj.first_text(fields, "tool_call.id", "tool.id"),
    )


def _by_name(given: Json, parameters: dict[str, Json]) -> Json:
    """Names the positional arguments of a tool, where its parameters are listed."""
    positional, names = (
        tj.load_list(tj.load_dict(given).get("args")),
        tj.load_dict(parameters.get("properties")),
    )
    if not positional or "kwargs" not in given or len(positional) > len(names or parameters):
        return given
    return dict(zip(names or parameters, positional, strict=False)) | tj.load_dict(given["kwargs"])


def _model(fields: dict[str, Json], gaps: Gaps) -> Reading:
    given = [_message(message) for message in indexed(fields, "llm.input_messages")]
    made = [_message(message) for message in indexed(fields, "llm.output_messages")]
    prompts = [entry.get("prompt.text") for entry in indexed(fields, "llm.prompts")]
    prompt = next(iter(prompts or tj.load_list(fields.get("llm.prompts"))), None)
    choice = next(iter(indexed(fields, "llm.choices")), {})
    schemas = [entry.get("tool.json_schema") for entry in indexed(fields, "llm.tools")]
    spelt_out = Reading(
        "model",
        model=tj.first_text(fields, "llm.request.model_name"),
        revision=tj.first_text(fields, "llm.response.model_name"),
        label=tj.first_text(fields, "llm.model_name"),
        turns=read_messages(given, gaps, "user"),
        tools=read_tools(schemas, gaps),
        reply=first_reply(read_messages(_one_answer(made), gaps, "assistant")),
        finish=tj.first_text(fields, "llm.finish_reason"),
        usage=read_usage_attributes(fields),
    )
    # The raw values may hold what the flattened attributes lack, and the other way round.
    return (
        spelt_out
        | read_request(tj.load_dict(fields.get("llm.invocation_parameters")), gaps)
        | read_request(fields.get("input.value"), gaps)
        | read_request(prompt, gaps)
        | read_response(tj.first(choice, "completion.text") or fields.get("output.value"), gaps)
    )


def _one_answer(made: list[dict[str, Json]]) -> list[Json]:
    """For OpenAI Responses, each item of one answer is listed as a message of its own."""
    if len(made) > 1 and any(message["tool_calls"] for message in made[1:]):
        parts = [part for message in made for part in _as_parts(message["content"])]
        calls = [call for message in made for call in message["tool_calls"]]
        return [{"content": parts, "tool_calls": calls}]
    return [message for message in made if message["content"] or message["tool_calls"]][:1]


def _as_parts(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [content] if content else []


def _message(flat: dict[str, Json]) -> dict[str, Json]:
    parts = [
        {
            "type": part.get("message_content.type") or "text",
            "text": part.get("message_content.text"),
            "url": part.get("message_content.image.image.url"),
        }
        for part in indexed(flat, "message.contents")
        if part.get("message_content.type") != "tool_use"
    ]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in indexed(flat, "message.tool_calls")
    ]
    if name := flat.get("message.function_call_name"):
        calls.append({"name": name, "arguments": flat.get("message.function_call_arguments_json")})
    content = parts or embedded_parts(flat.get("message.content"))
    call_id = flat.get("message.tool_call_id")
    return {
        # Anthropic's tool results keep the role `user`, and are known by the id alone.
        "role": "tool" if call_id and not calls else flat.get("message.role"),
        "name": flat.get("message.name"),
        "content": None if content == "__REDACTED__" else content,
        "tool_calls": calls,
        "tool_call_id": call_id,
    }
