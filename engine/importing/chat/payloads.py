"""What one source says about one call, and how to read that from a provider's own payloads."""

from dataclasses import dataclass, field, fields, replace
from typing import Literal, TypeAlias

from replay_engine.importing.chat.messages import is_message, read_messages, system_turns
from replay_engine.importing.chat.parameters import read_parameters, read_tools
from replay_engine.importing.chat.parts import is_part
from replay_engine.importing.chat.turns import Gaps, Turn, text_part
from replay_engine.importing.shapes import count, items, pick, structured, table, tables, word
from replay_engine.jsontext import Json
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
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None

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
        )


_FIELDS = tuple(entry.name for entry in fields(Reading))


def read_request(payload: Json, gaps: Gaps) -> Reading:
    """Reads a request in any provider's form, a list of messages, or a bare prompt."""
    payload = structured(payload)
    if not isinstance(payload, dict) or is_message(payload):
        return Reading(turns=_conversation(payload, gaps))
    body = {**table(payload.get("kwargs")), **payload}
    for key in ("config", "generationConfig", "inferenceConfig", "toolConfig"):
        body = {**table(body.get(key)), **body}
    system = pick(body, "system", "instructions", "system_instruction", "systemInstruction")
    messages = pick(body, "messages", "contents", "input", "prompt")
    turns = _conversation(messages or next(iter(items(body.get("prompts"))), None), gaps)
    return Reading(
        model=word(body, "model", "model_name", "model_id", "modelId"),
        turns=with_system(system, turns, gaps),
        tools=read_tools(pick(body, "tools", "functions"), gaps),
        parameters=read_parameters(body),
    )


def read_response(payload: Json, gaps: Gaps) -> Reading:
    """Reads a response in any provider's form, an assistant's message, or bare text."""
    payload = structured(payload)
    if not isinstance(payload, dict):
        return Reading(reply=_reply(payload, gaps))
    if generations := items(payload.get("generations")):
        return _langchain_result(payload, generations, gaps)
    if payload.keys() <= {"output", "outputs"} and payload:
        return read_response(pick(payload, "output", "outputs"), gaps)
    choice = next(iter(tables(pick(payload, "choices", "candidates"))), payload)
    if is_message(choice) or "tool_calls" in choice:
        answer: Json = {"role": "assistant", **choice}
    elif isinstance(output := pick(choice, "output", "messages"), list | dict):
        answer = output.get("message") if isinstance(output, dict) else output
    else:
        answer = pick(choice, "message", "content", "completion", "text")
    metadata = table(payload.get("response_metadata"))
    usage = table(pick(payload, "usage", "usage_metadata", "usageMetadata", "token_usage"))
    if answer is None and not (usage or payload.keys() & {"choices", "candidates", "error"}):
        # No envelope at all: this is a structured answer, which the exporter has parsed.
        answer = payload if payload and not is_part(payload) else None
    return read_usage(usage) | Reading(
        reply=_reply(answer, gaps),
        revision=word({**metadata, **payload}, "model", "model_name", "model_version")
        or word(payload, "modelVersion"),
        response_id=word(metadata, "id") or word(payload, "id", "responseId", "response_id"),
        finish=word({**metadata, **choice}, "finish_reason", "finishReason", "stop_reason"),
    )


def read_usage(usage: dict[str, Json]) -> Reading:
    """Tokens, with the cache counted in the input and reasoning in the output."""
    given = count(
        usage, "prompt_tokens", "input_tokens", "inputTokens", "promptTokens", *_GEMINI_INPUT
    )
    made = count(usage, "completion_tokens", "output_tokens", "outputTokens", "completionTokens")
    if made is None and (said := count(usage, *_GEMINI_OUTPUT)) is not None:
        made = said + (count(usage, "thoughts_token_count", "thoughtsTokenCount") or 0)
    details = pick(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    cached = count(table(details), "cached_tokens", "cache_read")
    read_apart = count(usage, "cache_read_input_tokens", "cacheReadInputTokens")
    if given is not None and cached is None and read_apart is not None:
        written = count(usage, "cache_creation_input_tokens", "cacheWriteInputTokens")
        given, cached = given + read_apart + (written or 0), read_apart
    if cached is None:
        cached = count(usage, "cached_content_token_count", "cachedContentTokenCount")
    return Reading(input_tokens=given, cached_tokens=cached, output_tokens=made)


_GEMINI_INPUT = ("prompt_token_count", "promptTokenCount")
_GEMINI_OUTPUT = ("candidates_token_count", "candidatesTokenCount")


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
        if len(turns) > 1 and all("type" in item for item in tables(listed)):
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
    generation = table(first[0] if isinstance(first, list) and first else first)
    message = table(generation.get("message"))
    fields_ = table(pick(message, "kwargs", "data")) or message
    summary = table(pick(result, "llm_output", "llmOutput"))
    return (
        read_response({**fields_, "id": None} if fields_ else generation.get("text"), gaps)
        | read_usage(table(pick(summary, "token_usage", "tokenUsage", "usage")))
        | Reading(revision=word(summary, "model_name", "model"), response_id=word(summary, "id"))
    )
