"""OpenTelemetry's GenAI conventions, in each of the places where they have put messages.

Today that is `gen_ai.input.messages`, on the span or on an event. Before, it was one event for
each message, and before that `gen_ai.prompt`, whole or as `gen_ai.prompt.0.content`.
"""

from replay_engine.importing.chat.messages import read_messages
from replay_engine.importing.chat.parameters import read_parameters, read_tools
from replay_engine.importing.chat.parts import embedded_parts, read_result
from replay_engine.importing.chat.payloads import (
    Kind,
    Reading,
    first_reply,
    read_request,
    read_response,
    with_system,
)
from replay_engine.importing.chat.turns import Gaps
from replay_engine.importing.fields import indexed
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.usage import read_usage_attributes
from replay_engine.stored import Stored

_OPERATIONS: dict[str, Kind] = {
    "chat": "model",
    "completion": "model",
    "text_completion": "model",
    "generate_content": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "embedding": "embedding",
    "embeddings": "embedding",
    "retrieval": "retrieval",
}
_MESSAGES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_WHOLE = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)


def read(span: Span, gaps: Gaps) -> Reading:
    # Logfire keeps the events of a span in an attribute.
    events = span.events + tj.load_dicts(span.attributes.get("events"))
    fields = dict(span.attributes)
    for event in events:
        if event.get("event.name") in _WHOLE:
            fields = event | fields
    kind = _kind(span, fields, events)
    if kind == "tool":
        return _tool(span, fields, events, gaps)
    if kind == "agent":
        given = tj.load_dicts(fields.get("gen_ai.input.messages"))
        answer = first_reply(
            read_messages(tj.load_dicts(fields.get("gen_ai.output.messages")), gaps)
        )
        result = answer.text if answer else tj.load_container(fields.get("final_result"))
        operation, _, by_span = (span.name or "").partition(" ")
        return Reading(
            kind,
            tj.first_text(fields, "gen_ai.agent.name", "gen_ai.workflow.name", "agent_name")
            or (by_span if by_span and operation in _OPERATIONS else None),
            {"messages": [turn.to_chat() for turn in read_messages(given, gaps)]}
            if given
            else None,
            None if result is None else Stored(result),
        )
    if kind is None and span.stated.get("kind") != "model":
        return Reading()
    return Reading(kind) | _model(fields, events, gaps)


def _kind(span: Span, fields: dict[str, Json], events: list[dict[str, Json]]) -> Kind | None:
    if operation := tj.first_text(fields, "gen_ai.operation.name", "llm.request.type"):
        if operation in _OPERATIONS:
            return _OPERATIONS[operation]
        if not operation.startswith(("response", "openai.", "anthropic.")):
            return None
    if "gen_ai.tool.name" in fields:
        return "tool"
    if "agent_name" in fields or fields.get("traceloop.span.kind") == "agent":
        return "agent"
    if "gen_ai.request.model" in fields or "gen_ai.response.model" in fields:
        return "model"
    with_content = fields.keys() & {"gen_ai.input.messages", "gen_ai.prompt.0.content"}
    logged = span.name is None and any(e.get("event.name") == "gen_ai.choice" for e in events)
    return "model" if with_content or logged else None


def _tool(
    span: Span, fields: dict[str, Json], events: list[dict[str, Json]], gaps: Gaps
) -> Reading:
    named = {tj.first_text(event, "event.name"): event for event in events}
    arguments = tj.first(
        fields, "gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.tool.input"
    )
    if arguments is None:
        arguments = named.get("gen_ai.tool.message", {}).get("content")
    result = tj.first(fields, "gen_ai.tool.call.result", "tool_response", "gen_ai.tool.output")
    if result is None:
        result = named.get("gen_ai.choice", {}).get("message")
    by_span = (span.name or "").partition("execute_tool ")[2]
    return Reading(
        "tool",
        tj.first_text(fields, "gen_ai.tool.name") or by_span or None,
        tj.load_container(arguments),
        None if result is None else Stored(read_result(tj.load_container(result), gaps)),
        tj.first_text(fields, "gen_ai.tool.call.id"),
    )


def _model(fields: dict[str, Json], events: list[dict[str, Json]], gaps: Gaps) -> Reading:
    given = (
        tj.load_dicts(fields.get("gen_ai.input.messages"))
        or [_spelt_out(message) for message in indexed(fields, "gen_ai.prompt")]
        or [_logged(event) for event in events if tj.first_text(event, "event.name") in _MESSAGES]
    )
    choices = [event for event in events if event.get("event.name") == "gen_ai.choice"]
    made = (
        tj.load_dicts(fields.get("gen_ai.output.messages"))
        or [_spelt_out(message) for message in indexed(fields, "gen_ai.completion")]
        or [_choice(event) for event in sorted(choices, key=_choice_index)]
    )
    request = read_request(fields.get("gen_ai.prompt"), gaps)
    turns = read_messages(given, gaps, "user") or request.turns
    settings = {
        key.rpartition(".")[2]: value
        for key, value in fields.items()
        if key.startswith(("gen_ai.request.", "gen_ai.openai.request.", "llm.request."))
    }
    finish = next(
        iter(tj.load_list(tj.load_repr(fields.get("gen_ai.response.finish_reasons")))), None
    )
    # With content capture off, messages are still listed, but empty.
    reply = first_reply(read_messages(made[:1], gaps, "assistant"))
    if not any(turn.parts or turn.result for turn in turns):
        turns = []
    stated = Reading(
        model=tj.first_text(fields, "gen_ai.request.model"),
        revision=tj.first_text(fields, "gen_ai.response.model"),
        turns=with_system(tj.load_container(fields.get("gen_ai.system_instructions")), turns, gaps),
        tools=read_tools(_definitions(fields), gaps),
        parameters=read_parameters(settings),
        reply=reply if reply and (reply.parts or reply.calls) else None,
        response_id=tj.first_text(fields, "gen_ai.response.id"),
        finish=tj.first_text(made[0] if made else {}, "finish_reason")
        or tj.first_text({"": finish}, ""),
        usage=read_usage_attributes(fields),
    )
    return stated | request | read_response(fields.get("gen_ai.completion"), gaps)


def _definitions(fields: dict[str, Json]) -> list[Json]:
    by_pydantic_ai = tj.load_dict(fields.get("model_request_parameters"))
    return (
        tj.load_dicts(fields.get("gen_ai.tool.definitions"))
        or indexed(fields, "llm.request.functions")
        or tj.load_list(by_pydantic_ai.get("function_tools"))
        + tj.load_list(by_pydantic_ai.get("output_tools"))
    )


def _spelt_out(message: dict[str, Json]) -> dict[str, Json]:
    calls = [
        {
            "id": call.get("id"),
            "name": tj.first(call, "name", "function.name"),
            "arguments": tj.first(call, "arguments", "function.arguments"),
        }
        for call in indexed(message, "tool_calls")
    ]
    if name := message.get("function_call.name"):
        calls.append({"name": name, "arguments": message.get("function_call.arguments")})
    return {**message, "content": embedded_parts(message.get("content")), "tool_calls": calls}


def _logged(event: dict[str, Json]) -> dict[str, Json]:
    body = tj.load_dict(event.get("gen_ai.event.content")) or event
    return {
        **body,
        "role": _MESSAGES[event["event.name"]],
        "content": embedded_parts(body.get("content")),
        "tool_call_id": body.get("id"),
    }


def _choice_index(event: dict[str, Json]) -> int:
    return tj.load_count(event.get("index")) or 0


def _choice(event: dict[str, Json]) -> dict[str, Json]:
    body = tj.load_dict(event.get("gen_ai.event.content")) or event
    given = embedded_parts(body.get("message"))
    message = tj.load_dict(given)
    if not message.keys() & {"role", "content", "tool_calls"}:
        message = {"content": given or None}
    return {**body, **message, "role": "assistant"}
