"""Chat transcripts: a list of messages, alone or in an object whose other keys describe it."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile

from replay_engine.importing.chat.messages import is_message, read_messages, with_system
from replay_engine.importing.chat.parameters import read_parameters, read_tools
from replay_engine.importing.chat.payloads import CallInfo
from replay_engine.importing.chat.turns import Notes, Turn, pair_results, results_after
from replay_engine.importing.drafts import Draft, DraftStep
from replay_engine.importing.fields import FormatError, as_tags, parse_time
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.stored import Raised, Stored

ORIGIN = "transcript"
USER_TURN = "user_message"
"""The name of the value step that stands for each later message of the user."""


def recognises(record: tj.Object) -> bool:
    return "messages" in record


def is_chat(value: Json) -> bool:
    """Whether the value is a bare list of messages."""
    if not (isinstance(value, list) and value):
        return False
    return any("role" in item for item in tj.as_dicts(value)) or all(map(is_message, value))


def read(record: tj.Object) -> Iterator[Draft]:
    notes: Notes = set()
    turns = read_messages(_check_messages(tj.load_container(record["messages"])), notes)
    turns = pair_results(with_system(record.get("system"), turns, notes))
    settings = CallInfo(
        model=tj.get_text(record, "model"),
        tools=read_tools(tj.get(record, "tools", "functions"), notes),
        parameters=read_parameters(record),
    )
    answers = [index for index, turn in enumerate(turns) if turn.role == "assistant"]
    first_answer = answers[0] if answers else len(turns)
    steps: list[DraftStep] = []
    for index, turn in enumerate(turns[first_answer:], first_answer):
        if turn.role == "assistant":
            # No provider accepts a request with no messages, which a greeting would have.
            model_call = CallInfo(turns=turns[:index] or [Turn("system")], reply=turn) | settings
            steps += [DraftStep("model", model_call=model_call), *_tool_steps(turns, index)]
        elif turn.role == "user":
            steps.append(DraftStep("value", USER_TURN, {}, Stored(turn.content)))
    if not any(turn.role in ("system", "developer") for turn in turns):
        notes.add("the source has no system prompt")
    if not answers:
        notes.add("the source has no message from the assistant")
    tags = tj.get_dict(record, "metadata") | tj.get_dict(record, "tags") | record
    tags.pop("system", None)
    # A table's export holds these as JSON text.
    for key in ("messages", "tools", "functions"):
        if isinstance(tj.load_container(tags.get(key)), list):
            del tags[key]
    yield Draft(
        ORIGIN,
        tj.get_text(record, "agent") or ORIGIN,
        record,
        {"messages": [turn.to_chat() for turn in _first_question(turns)]},
        turns[answers[-1]].content if answers else None,
        steps,
        notes,
        as_tags(tags),
        parse_time(tj.get(record, "timestamp", "created_at", "created", "start_time")),
    )


def _first_question(turns: list[Turn]) -> list[Turn]:
    """The user's messages up to the first answer to one. A greeting answers nothing."""
    asked = dropwhile(lambda turn: turn.role != "user", turns)
    unanswered = takewhile(lambda turn: turn.role != "assistant", asked)
    return [turn for turn in unanswered if turn.role == "user"]


def _check_messages(messages: Json) -> list[Json]:
    """Refuses the transcript if any message is faulty: without it, it is another conversation."""
    if not isinstance(messages, list) or not messages:
        raise FormatError("'messages' must be a list of chat messages, and not an empty one")
    for number, message in enumerate(messages, 1):
        if not is_message(message):
            role = tj.get_text(tj.load_dict(message), "role")
            error = f"has the unknown role {role[:40]!r}" if role else "has no role"
            raise FormatError(f"message {number} {error}. Use system, user, assistant or tool")
        calls = message.get("tool_calls") or []
        named = sum(len(turn.calls) for turn in read_messages([message], set()))
        if not isinstance(calls, list) or named < len(calls):
            raise FormatError(f"message {number} has a tool call with no name")
    return messages


def _tool_steps(turns: list[Turn], index: int) -> list[DraftStep]:
    calls = turns[index].calls
    return [
        DraftStep(
            "tool",
            call.name,
            call.arguments,
            Stored(result.result) if result and not result.failed else None,
            error=Raised("ToolError", result.content) if result and result.failed else None,
            parallel=len(calls) > 1,
        )
        for call, result in zip(calls, results_after(turns, index), strict=True)
    ]
