"""OpenInference's attributes, as Phoenix and Arize instrumentation writes them."""

from replay_engine.importing.chat.messages import embedded_parts, read_answer, read_messages
from replay_engine.importing.chat.parameters import read_tools
from replay_engine.importing.chat.payloads import CallInfo, read_request, read_response
from replay_engine.importing.chat.turns import Notes
from replay_engine.importing.fields import indexed_list
from replay_engine.importing.spans import Span, SpanKind
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.usage import read_usage_attributes
from replay_engine.stored import Stored

KIND = "openinference.span.kind"

_KINDS: dict[str, SpanKind] = {
    "LLM": "model",
    "TOOL": "tool",
    "AGENT": "agent",
    "EMBEDDING": "embedding",
    "RETRIEVER": "retrieval",
    "RERANKER": "retrieval",
}


def read(span: Span, notes: Notes) -> CallInfo:
    fields = span.attributes
    kind = _KINDS.get((tj.get_text(fields, KIND) or "").upper())
    if kind == "model":
        return _model(fields, notes)
    given, output = tj.load_container(fields.get("input.value")), fields.get("output.value")
    if fields.get("output.mime_type") != "text/plain":
        output = tj.load_container(output)
    names = ("tool.name",) if kind == "tool" else ("agent.name", "graph.node.id")
    return CallInfo(
        kind,
        tj.get_text(fields, *names) if kind else None,
        _name_arguments(given, tj.get_dict(fields, "tool.parameters")),
        None if output is None else Stored(output),
        tj.get_text(fields, "tool_call.id", "tool.id"),
    )


def _name_arguments(given: Json, parameters: tj.Object) -> Json:
    """Names the positional arguments of a tool, where its parameters are listed."""
    positional, names = (
        tj.get_list(tj.load_dict(given), "args"),
        tj.get_dict(parameters, "properties"),
    )
    if not positional or "kwargs" not in given or len(positional) > len(names or parameters):
        return given
    return dict(zip(names or parameters, positional, strict=False)) | tj.load_dict(given["kwargs"])


def _model(fields: tj.Object, notes: Notes) -> CallInfo:
    given = [_message(message) for message in indexed_list(fields, "llm.input_messages")]
    answers = [_message(message) for message in indexed_list(fields, "llm.output_messages")]
    prompts = [entry.get("prompt.text") for entry in indexed_list(fields, "llm.prompts")]
    prompt = next(iter(prompts or tj.get_list(fields, "llm.prompts")), None)
    choice = next(iter(indexed_list(fields, "llm.choices")), {})
    schemas = [entry.get("tool.json_schema") for entry in indexed_list(fields, "llm.tools")]
    flat = CallInfo(
        "model",
        model=tj.get_text(fields, "llm.request.model_name"),
        revision=tj.get_text(fields, "llm.response.model_name"),
        label=tj.get_text(fields, "llm.model_name"),
        turns=read_messages(given, notes, "user"),
        tools=read_tools(schemas, notes),
        reply=read_answer(_one_answer(answers), notes, "assistant"),
        finish=tj.get_text(fields, "llm.finish_reason"),
        usage=read_usage_attributes(fields),
    )
    # The raw values may hold what the flattened attributes lack, and the other way round.
    return (
        flat
        | read_request(tj.get_dict(fields, "llm.invocation_parameters"), notes)
        | read_request(fields.get("input.value"), notes)
        | read_request(prompt, notes)
        | read_response(tj.get(choice, "completion.text") or fields.get("output.value"), notes)
    )


def _one_answer(answers: list[tj.Object]) -> list[Json]:
    """Picks the first choice, or joins the messages that are items of one Responses answer."""
    if len(answers) > 1 and any(message["tool_calls"] for message in answers[1:]):
        parts = [part for message in answers for part in _as_parts(message["content"])]
        calls = [call for message in answers for call in message["tool_calls"]]
        return [{"content": parts, "tool_calls": calls}]
    return [message for message in answers if message["content"] or message["tool_calls"]][:1]


def _as_parts(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [content] if content else []


def _message(flat: tj.Object) -> tj.Object:
    parts = [
        {
            "type": part.get("message_content.type") or "text",
            "text": part.get("message_content.text"),
            "url": part.get("message_content.image.image.url"),
        }
        for part in indexed_list(flat, "message.contents")
        if part.get("message_content.type") != "tool_use"
    ]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in indexed_list(flat, "message.tool_calls")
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
