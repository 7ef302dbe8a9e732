"""Chat transcripts: a list of messages, alone or in an object whose other keys describe it."""

from itertools import dropwhile, takewhile

from replay_engine.importing.chat.messages import is_message, read_messages
from replay_engine.importing.chat.parameters import read_parameters, read_tools
from replay_engine.importing.chat.payloads import Reading, with_system
from replay_engine.importing.chat.turns import Gaps, Turn, paired, results_after
from replay_engine.importing.drafts import Draft, DraftStep
from replay_engine.importing.fields import Malformed, instant, scalars
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj
from replay_engine.stored import Raised, Stored

ORIGIN = "transcript"
USER_TURN = "user_message"
"""The name of the value step that stands for each later message of the user."""


def recognises(record: Json) -> bool:
    if isinstance(record, list):
        return any(isinstance(item, dict) and "role" in item for item in record) or (
            bool(record) and all(map(is_message, record))
        )
    return isinstance(record, dict) and "messages" in record


def read_transcript(record: Json) -> Draft:
    fields = record if isinstance(record, dict) else {"messages": record}
    gaps: Gaps = set()
    turns = read_messages(_checked(tj.load_container(fields["messages"])), gaps)
    turns = paired(with_system(fields.get("system"), turns, gaps))
    settings = Reading(
        model=tj.first_text(fields, "model"),
        tools=read_tools(tj.first(fields, "tools", "functions"), gaps),
        parameters=read_parameters(fields),
    )
    answers = [index for index, turn in enumerate(turns) if turn.role == "assistant"]
    opening = answers[0] if answers else len(turns)
    steps: list[DraftStep] = []
    for index, turn in enumerate(turns[opening:], opening):
        if turn.role == "assistant":
            # No provider accepts a request with no messages, which a greeting would have.
            exchange = Reading(turns=turns[:index] or [Turn("system")], reply=turn) | settings
            steps += [DraftStep("model", exchange=exchange), *_tool_steps(turns, index)]
        elif turn.role == "user":
            steps.append(DraftStep("value", USER_TURN, {}, Stored(turn.content)))
    if not any(turn.role in ("system", "developer") for turn in turns):
        gaps.add("the source has no system prompt")
    if not answers:
        gaps.add("the source has no message from the assistant")
    described = {
        **tj.load_dict(fields.get("metadata")),
        **tj.load_dict(fields.get("tags")),
        **fields,
    }
    described.pop("system", None)
    # A table's export holds these as JSON text.
    for key in ("messages", "tools", "functions"):
        if isinstance(tj.load_container(described.get(key)), list):
            del described[key]
    return Draft(
        ORIGIN,
        tj.first_text(fields, "agent") or ORIGIN,
        fields,
        {"messages": [turn.to_chat() for turn in _first_question(turns)]},
        turns[answers[-1]].content if answers else None,
        steps,
        gaps,
        scalars(described),
        instant(tj.first(fields, "timestamp", "created_at", "created", "start_time")),
    )


def _first_question(turns: list[Turn]) -> list[Turn]:
    """The user's messages up to the first answer to one. A greeting answers nothing."""
    asked = dropwhile(lambda turn: turn.role != "user", turns)
    unanswered = takewhile(lambda turn: turn.role != "assistant", asked)
    return [turn for turn in unanswered if turn.role == "user"]


def _checked(messages: Json) -> list[Json]:
    """A transcript with a hole would replay as another conversation, so one fault spoils it."""
    if not isinstance(messages, list) or not messages:
        raise Malformed("'messages' must be a list of chat messages, and not an empty one")
    for number, message in enumerate(messages, 1):
        if not is_message(message):
            role = tj.first_text(tj.load_dict(message), "role")
            fault = f"has the unknown role {role[:40]!r}" if role else "has no role"
            raise Malformed(f"message {number} {fault}. Use system, user, assistant or tool")
        calls = message.get("tool_calls") or []
        named = sum(len(turn.calls) for turn in read_messages([message], set()))
        if not isinstance(calls, list) or named < len(calls):
            raise Malformed(f"message {number} has a tool call with no name")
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
