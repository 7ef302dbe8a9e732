"""OpenTelemetry's GenAI conventions, in each of the places where they have put messages.

Today that is `gen_ai.input.messages`, on the span or on an event. Before, it was one event for
each message, and before that `gen_ai.prompt`, whole or as `gen_ai.prompt.0.content`.
"""

from replay_engine.importing.chat.messages import (
    embedded_parts,
    read_answer,
    read_messages,
    read_result,
    with_system,
)
from replay_engine.importing.chat.parameters import read_parameters, read_tools
from replay_engine.importing.chat.payloads import CallInfo, read_request, read_response
from replay_engine.importing.chat.turns import Notes
from replay_engine.importing.fields import indexed_list
from replay_engine.importing.spans import Span, SpanKind
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.usage import read_usage_attributes
from replay_engine.stored import Stored

_OPERATIONS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "completion", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), "agent"),
    **dict.fromkeys(("embedding", "embeddings"), "embedding"),
    "execute_tool": "tool",
    "retrieval": "retrieval",
}
_MESSAGES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CONTENT_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)


def read(span: Span, notes: Notes) -> CallInfo:
    # Logfire keeps the events of a span in an attribute.
    events = span.events + tj.get_dicts(span.attributes, "events")
    fields = dict(span.attributes)
    for event in events:
        if event.get("event.name") in _CONTENT_EVENTS:
            fields = event | fields
    kind = _kind(span, fields, events)
    if kind == "tool":
        return _tool(span, fields, events, notes)
    if kind == "agent":
        return _agent(span, fields, notes)
    if kind is None and span.native.get("kind") != "model":
        return CallInfo()
    return CallInfo(kind) | _model(fields, events, notes)


def _kind(span: Span, fields: tj.Object, events: list[tj.Object]) -> SpanKind | None:
    if operation := tj.get_text(fields, "gen_ai.operation.name", "llm.request.type"):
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


def _agent(span: Span, fields: tj.Object, notes: Notes) -> CallInfo:
    messages = tj.get_dicts(fields, "gen_ai.input.messages")
    chat = [turn.to_chat() for turn in read_messages(messages, notes)]
    answer = read_answer(tj.get_dicts(fields, "gen_ai.output.messages"), notes)
    result = answer.text if answer else tj.load_container(fields.get("final_result"))
    name = tj.get_text(fields, "gen_ai.agent.name", "gen_ai.workflow.name", "agent_name")
    operation, _, in_span_name = (span.name or "").partition(" ")
    name = name or (in_span_name if in_span_name and operation in _OPERATIONS else None)
    output = None if result is None else Stored(result)
    return CallInfo("agent", name, {"messages": chat} if messages else None, output)


def _tool(span: Span, fields: tj.Object, events: list[tj.Object], notes: Notes) -> CallInfo:
    named = {tj.get_text(event, "event.name"): event for event in events}
    arguments = tj.get(fields, "gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.tool.input")
    if arguments is None:
        arguments = named.get("gen_ai.tool.message", {}).get("content")
    result = tj.get(fields, "gen_ai.tool.call.result", "tool_response", "gen_ai.tool.output")
    if result is None:
        result = named.get("gen_ai.choice", {}).get("message")
    by_span = (span.name or "").partition("execute_tool ")[2]
    return CallInfo(
        "tool",
        tj.get_text(fields, "gen_ai.tool.name") or by_span or None,
        tj.load_container(arguments),
        None if result is None else Stored(read_result(tj.load_container(result), notes)),
        tj.get_text(fields, "gen_ai.tool.call.id"),
    )


def _model(fields: tj.Object, events: list[tj.Object], notes: Notes) -> CallInfo:
    given = (
        tj.get_dicts(fields, "gen_ai.input.messages")
        or [_indexed_message(message) for message in indexed_list(fields, "gen_ai.prompt")]
        or [_event_message(e) for e in events if tj.get_text(e, "event.name") in _MESSAGES]
    )
    choices = [event for event in events if event.get("event.name") == "gen_ai.choice"]
    choices.sort(key=lambda event: tj.load_count(event.get("index")) or 0)
    answers = (
        tj.get_dicts(fields, "gen_ai.output.messages")
        or [_indexed_message(message) for message in indexed_list(fields, "gen_ai.completion")]
        or [_choice(event) for event in choices]
    )
    request = read_request(fields.get("gen_ai.prompt"), notes)
    turns = read_messages(given, notes, "user") or request.turns
    settings = {
        key.rpartition(".")[2]: value
        for key, value in fields.items()
        if key.startswith(("gen_ai.request.", "gen_ai.openai.request.", "llm.request."))
    }
    settings["reasoning_effort"] = settings.get("reasoning_effort") or settings.get("level")
    if fields.get("gen_ai.output.type") not in (None, "text") and "response_format" not in settings:
        notes.add("the source says that structured output was asked for, but not its schema")
    reasons = tj.load_list(tj.load_repr(fields.get("gen_ai.response.finish_reasons")))
    finish = tj.at(answers, 0, "finish_reason") or tj.at(reasons, 0)
    system = tj.load_container(fields.get("gen_ai.system_instructions"))
    # With content capture off, messages are still listed, but empty.
    reply = read_answer(answers[:1], notes, "assistant")
    if not any(turn.parts or turn.result for turn in turns):
        turns = []
    info = CallInfo(
        model=tj.get_text(fields, "gen_ai.request.model"),
        revision=tj.get_text(fields, "gen_ai.response.model"),
        turns=with_system(system, turns, notes),
        tools=read_tools(_definitions(fields), notes),
        parameters=read_parameters(settings),
        reply=reply if reply and (reply.parts or reply.calls) else None,
        response_id=tj.get_text(fields, "gen_ai.response.id"),
        previous_response=tj.get_text(fields, "gen_ai.request.previous_response.id"),
        finish=tj.as_str(finish) or None,
        usage=read_usage_attributes(fields),
    )
    return info | request | read_response(fields.get("gen_ai.completion"), notes)


def _definitions(fields: tj.Object) -> list[Json]:
    pydantic_ai = tj.get_dict(fields, "model_request_parameters")
    return (
        tj.get_dicts(fields, "gen_ai.tool.definitions")
        or indexed_list(fields, "llm.request.functions")
        or tj.get_list(pydantic_ai, "function_tools") + tj.get_list(pydantic_ai, "output_tools")
    )


def _indexed_message(message: tj.Object) -> tj.Object:
    calls = [
        {
            "id": call.get("id"),
            "name": tj.get(call, "name", "function.name"),
            "arguments": tj.get(call, "arguments", "function.arguments"),
        }
        for call in indexed_list(message, "tool_calls")
    ]
    if name := message.get("function_call.name"):
        calls.append({"name": name, "arguments": message.get("function_call.arguments")})
    return {**message, "content": embedded_parts(message.get("content")), "tool_calls": calls}


def _event_message(event: tj.Object) -> tj.Object:
    body = tj.get_dict(event, "gen_ai.event.content") or event
    role, content = _MESSAGES[event["event.name"]], embedded_parts(body.get("content"))
    return {**body, "role": role, "content": content, "tool_call_id": body.get("id")}


def _choice(event: tj.Object) -> tj.Object:
    body = tj.get_dict(event, "gen_ai.event.content") or event
    given = embedded_parts(body.get("message"))
    message = tj.load_dict(given)
    if not message.keys() & {"role", "content", "tool_calls"}:
        message = {"content": given or None}
    return {**body, **message, "role": "assistant"}
