"""Reads chat messages: OpenAI, Anthropic, Gemini, Bedrock, OpenTelemetry, LangChain, Vercel."""

import re
from dataclasses import replace

from replay_engine.importing.chat.parts import is_part, read_call, read_parts, read_result
from replay_engine.importing.chat.turns import Decided, Gaps, Turn
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_ROLES = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool-call": "assistant",
    "tool": "tool",
    "function": "tool",
    "tool-response": "tool",
}


def is_message(value: Json) -> bool:
    """Whether the value is a chat message, or one of the items that OpenAI Responses lists."""
    if not isinstance(value, dict):
        return False
    return _role(_unwrapped(value)) is not None or _is_item(value)


def read_messages(messages: list[Json], gaps: Gaps, default_role: str | None = None) -> list[Turn]:
    """The turns of a list of messages. Whatever in it is no message is passed over."""
    turns: list[Turn] = []
    for value in messages:
        if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str):
            value = {"role": value[0], "content": value[1]}
        if not isinstance(value, dict):
            continue
        if _is_item(value):
            for part in read_parts(value, gaps):
                _add_item(turns, part)
            continue
        message = _unwrapped(value)
        role = _role(message)
        if role is None and tj.first_text(message, "role"):
            gaps.add("messages with an unknown role are taken as the user's")
            role = "assistant" if default_role == "assistant" else "user"
        if role := role or default_role:
            turns += _read_message(role, message, gaps)
    return turns


def system_turns(instructions: Json, gaps: Gaps) -> list[Turn]:
    """A system prompt that is given apart from the messages, as text or as parts."""
    if isinstance(instructions, dict):
        instructions = tj.first(instructions, "parts", "content") or instructions
    parts = tuple(part for part in read_parts(instructions, gaps) if isinstance(part, dict))
    return [Turn("system", parts)] if instructions and parts else []


def tool_message(value: Json, gaps: Gaps) -> Turn | None:
    """The `ToolMessage` in which LangChain wraps a tool's result, if the value is one."""
    message = _unwrapped(tj.load_dict(value))
    if "content" in message and tj.first_text(message, "tool_call_id"):
        return next(iter(_read_message("tool", message, gaps)), None)
    return None


def _is_item(value: dict[str, Json]) -> bool:
    kind = tj.first_text(value, "type") or ""
    if "role" in value or kind == "tool_call":
        return False
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def _add_item(turns: list[Turn], part: object) -> None:
    """OpenAI Responses lists each call of one answer as an item of its own."""
    if isinstance(part, Turn):
        turns.append(part)
    elif isinstance(part, Decided) and turns and turns[-1].role == "assistant":
        turns[-1] = replace(turns[-1], calls=(*turns[-1].calls, part))
    elif isinstance(part, Decided):
        turns.append(Turn("assistant", calls=(part,)))


def _unwrapped(message: dict[str, Json]) -> dict[str, Json]:
    """The fields of a message that LangChain has serialised, in either of its ways."""
    if isinstance(message.get("kwargs"), dict):
        path = tj.load_list(message.get("id")) or [""]
        return {"type": str(path[-1]), **message["kwargs"]}
    if isinstance(message.get("data"), dict) and "content" in message["data"]:
        return {"type": message.get("type"), **message["data"]}
    return message


def _role(message: dict[str, Json]) -> str | None:
    if "role" not in message and "content" not in message:
        return None
    named = (tj.first_text(message, "role", "type") or "").strip().lower()
    return _ROLES.get(re.sub(r"^messagerole\.|message(chunk)?$", "", named))


def _read_message(role: str, message: dict[str, Json], gaps: Gaps) -> list[Turn]:
    content = tj.first(message, "content", "parts", "refusal")
    name = tj.first_text(message, "name")
    if role == "tool" and not _holds_results(content):
        return [
            Turn(
                "tool",
                name=name,
                call_id=tj.first_text(message, "tool_call_id", "toolCallId", "call_id"),
                result=read_result(content, gaps),
                failed=message.get("status") == "error" or message.get("is_error") is True,
            )
        ]
    parts = read_parts(content, gaps)
    results = [part for part in parts if isinstance(part, Turn)]
    shown = tuple(part for part in parts if isinstance(part, dict))
    # LangChain repeats under `tool_calls` the calls that Anthropic put in the content.
    calls = _listed_calls(message) or tuple(part for part in parts if isinstance(part, Decided))
    if role == "assistant":
        return [Turn(role, shown, calls, name), *results]
    if results and not shown:
        return results
    return [*results, Turn("user" if role == "tool" else role, shown, name=name)]


def _holds_results(content: Json) -> bool:
    if not isinstance(content, list) or not all(map(is_part, content)):
        return False
    return any(isinstance(part, Turn) for part in read_parts(content, set()))


def _listed_calls(message: dict[str, Json]) -> tuple[Decided, ...]:
    for holder in (message, tj.load_dict(message.get("additional_kwargs"))):
        listed = tj.load_dicts(tj.first(holder, "tool_calls", "toolCalls"))
        listed += tj.load_dicts(holder.get("invalid_tool_calls"))
        calls = map(read_call, listed or [tj.load_dict(holder.get("function_call"))])
        if found := tuple(call for call in calls if call):
            return found
    return ()
