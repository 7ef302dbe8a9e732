"""What one source says about one call, and how to read that from a provider's own payloads."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal, TypeAlias

from replay_engine.importing.chat.messages import is_message, read_messages, system_turns
from replay_engine.importing.chat.parameters import read_parameters, read_tools
from replay_engine.importing.chat.parts import is_part
from replay_engine.importing.chat.turns import Gaps, Turn, text_part
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.neutral import Usage
from replay_engine.providers.usage import larger_usage, read_usage
from replay_engine.stored import Stored

Kind: TypeAlias = Literal["model", "tool", "agent", "embedding", "retrieval"]


@dataclass(frozen=True, slots=True)
class Reading:
    """Any field may be missing. `a | b` fills what `a` lacks from `b`."""

    kind: Kind | None = None
    name: str | None = None
    """Of a tool or an agent."""
    input: Json = None
    """Of a tool or an agent."""
    output: Stored | None = None
    """Of a tool or an agent. A result of `null` is not a missing one."""
    call_id: str | None = None
    error: str | None = None
    model: str | None = None
    revision: str | None = None
    label: str | None = None
    """A model's name, where the source does not say whether it was asked for or served."""
    turns: list[Turn] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    parameters: dict[str, Json] = field(default_factory=dict)
    reply: Turn | None = None
    response_id: str | None = None
    finish: str | None = None
    usage: Usage = field(default_factory=Usage)

    def __or__(self, other: "Reading") -> "Reading":
        filled = {
            name: theirs
            for name in _FIELDS
            if getattr(self, name) is None and (theirs := getattr(other, name)) is not None
        }
        # Exporters drop attributes past a limit, so the longer list is the truer one.
        return replace(
            self,
            **filled,
            turns=max(self.turns, other.turns, key=len),
            tools=max(self.tools, other.tools, key=len),
            parameters=other.parameters | self.parameters,
            usage=larger_usage(self.usage, other.usage),
        )


_FIELDS = tuple(entry.name for entry in fields(Reading))


def read_request(payload: Json, gaps: Gaps) -> Reading:
    """Reads a request in any provider's form, a list of messages, or a bare prompt."""
    payload = tj.load_container(payload)
    if not isinstance(payload, dict) or is_message(payload):
        return Reading(turns=_conversation(payload, gaps))
    body = {**tj.load_dict(payload.get("kwargs")), **payload}
    for key in ("config", "generationConfig", "inferenceConfig", "toolConfig"):
        body = {**tj.load_dict(body.get(key)), **body}
    system = tj.first(body, "system", "instructions", "system_instruction", "systemInstruction")
    messages = tj.first(body, "messages", "contents", "input", "prompt")
    turns = _conversation(messages or next(iter(tj.load_list(body.get("prompts"))), None), gaps)
    return Reading(
        model=tj.first_text(body, "model", "model_name", "model_id", "modelId"),
        turns=with_system(system, turns, gaps),
        tools=read_tools(tj.first(body, "tools", "functions"), gaps),
        parameters=read_parameters(body),
    )


def read_response(payload: Json, gaps: Gaps) -> Reading:
    """Reads a response in any provider's form, an assistant's message, or bare text."""
    payload = tj.load_container(payload)
    if not isinstance(payload, dict):
        return Reading(reply=_reply(payload, gaps))
    if generations := tj.load_list(payload.get("generations")):
        return _langchain_result(payload, generations, gaps)
    if payload.keys() <= {"output", "outputs"} and payload:
        return read_response(tj.first(payload, "output", "outputs"), gaps)
    choice = next(iter(tj.load_dicts(tj.first(payload, "choices", "candidates"))), payload)
    if is_message(choice) or "tool_calls" in choice:
        answer: Json = {"role": "assistant", **choice}
    elif isinstance(output := tj.first(choice, "output", "messages"), list | dict):
        answer = output.get("message") if isinstance(output, dict) else output
    else:
        answer = tj.first(choice, "message", "content", "completion", "text")
    metadata = tj.load_dict(payload.get("response_metadata"))
    usage = tj.load_dict(
        tj.first(payload, "usage", "usage_metadata", "usageMetadata", "token_usage")
    )
    if answer is None and not (usage or payload.keys() & {"choices", "candidates", "error"}):
        # No envelope at all: this is a structured answer, which the exporter has parsed.
        answer = payload if payload and not is_part(payload) else None
    return Reading(
        usage=read_usage(usage),
        reply=_reply(answer, gaps),
        revision=tj.first_text({**metadata, **payload}, "model", "model_name", "model_version")
        or tj.first_text(payload, "modelVersion"),
        response_id=tj.first_text(metadata, "id")
        or tj.first_text(payload, "id", "responseId", "response_id"),
        finish=tj.first_text(
            {**metadata, **choice}, "finish_reason", "finishReason", "stop_reason"
        ),
    )


def with_system(instructions: Json, turns: list[Turn], gaps: Gaps) -> list[Turn]:
    """The turns behind their system prompt, unless they hold it already."""
    system = system_turns(instructions, gaps)
    if not system or any(turn.role == "system" and turn.text == system[0].text for turn in turns):
        return turns
    return system + turns


def first_reply(turns: list[Turn]) -> Turn | None:
    """The first choice of a response."""
    return next((turn for turn in turns if turn.role == "assistant"), None)


def _conversation(value: Json, gaps: Gaps) -> list[Turn]:
    if isinstance(value, str):
        hidden = not value or value == "__REDACTED__"
        return [] if hidden else [Turn("user", (text_part(value),))]
    listed = value if isinstance(value, list) else [value]
    if len(listed) == 1 and isinstance(listed[0], list) and any(map(is_message, listed[0])):
        listed = listed[0]  # LangChain's batch of one
    return read_messages(listed, gaps)


def _reply(answer: Json, gaps: Gaps) -> Turn | None:
    if answer in (None, "", [], "__REDACTED__"):
        return None
    listed = answer if isinstance(answer, list) else [answer]
    if any(map(is_message, listed)):
        turns = [turn for turn in read_messages(listed, gaps) if turn.role == "assistant"]
        if len(turns) > 1 and all("type" in item for item in tj.load_dicts(listed)):
            # Items of one OpenAI Responses answer, where other lists hold alternative choices.
            parts = tuple(part for turn in turns for part in turn.parts)
            return Turn("assistant", parts, tuple(call for turn in turns for call in turn.calls))
        return first_reply(turns)
    if isinstance(answer, dict) and answer.keys() & {"parts", "tool_calls"}:
        return first_reply(read_messages([answer], gaps, "assistant"))
    content = listed if all(map(is_part, listed)) else [{"type": "text", "text": answer}]
    return first_reply(read_messages([{"role": "assistant", "content": content}], gaps))


def _langchain_result(result: dict[str, Json], generations: list[Json], gaps: Gaps) -> Reading:
    first = generations[0]
    generation = tj.load_dict(first[0] if isinstance(first, list) and first else first)
    message = tj.load_dict(generation.get("message"))
    fields_ = tj.load_dict(tj.first(message, "kwargs", "data")) or message
    summary = tj.load_dict(tj.first(result, "llm_output", "llmOutput"))
    return (
        read_response({**fields_, "id": None} if fields_ else generation.get("text"), gaps)
        | Reading(
            usage=read_usage(tj.load_dict(tj.first(summary, "token_usage", "tokenUsage", "usage")))
        )
        | Reading(
            revision=tj.first_text(summary, "model_name", "model"),
            response_id=tj.first_text(summary, "id"),
        )
    )
