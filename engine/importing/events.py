"""Writes a draft as the events that recording the same run would have given."""

import hashlib
import json
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from replay_engine.calls import (
    Call,
    Ending,
    ModelInvocation,
    Outcome,
    Request,
    Response,
    ToolInvocation,
)
from replay_engine.clock import new_id
from replay_engine.importing.chat.payloads import Reading
from replay_engine.importing.chat.turns import is_balanced
from replay_engine.importing.drafts import Draft, DraftStep
from replay_engine.importing.spans import present
from replay_engine.jsontext import Json, dumps, encodable
from replay_engine.recording.journal import Journal, OpenStep, StepPosition
from replay_engine.runs.details import MissingContent, RunDetails
from replay_engine.schemas.trace import TraceEvent
from replay_engine.stored import Stored

if TYPE_CHECKING:
    from replay_engine.redaction import Redactor

PROVIDER = "openai-chat"
URL = "https://api.openai.com/v1/chat/completions"

# A run with no time is dated at the epoch: the time of the import would differ between tries.
_UNDATED = 1
_SAMPLING = {"temperature", "top_p", "seed", "reasoning_effort"}
_CUT_SHORT = {"length", "max_tokens", "max_output_tokens"}
_FILTERED = {"content_filter", "content-filter", "safety", "refusal"}


def run_id(draft: Draft) -> str:
    """The same for the same run, so that importing it again adds nothing."""
    text = json.dumps([draft.origin, draft.name, draft.tags, draft.identity], sort_keys=True)
    return new_id(draft.start_us or _UNDATED, hashlib.sha256(text.encode()).digest())


def notes(draft: Draft) -> list[str]:
    """What the source lacked. The wording is fixed, so that a report can count each."""
    models = [(step, step.exchange) for step in draft.steps if step.exchange]
    tools = [step for step in draft.steps if step.kind == "tool"]
    missing = _missing_content(draft)
    lacks = {
        "timestamps": draft.start_us is None,
        "model calls": bool(tools and not models),
        "model name": any(not call.model for _, call in models),
        "model revision": any(call.reply and not call.revision for _, call in models),
        "sampling parameters": any(not call.parameters.keys() & _SAMPLING for _, call in models),
        "token counts": any(call.reply and call.usage.output is None for _, call in models),
        "tool definitions": any(c.reply and c.reply.calls and not c.tools for _, c in models),
        "prompt for some model calls": "prompts" in missing,
        "response for some model calls": "responses" in missing,
        "result for some tool calls": any(not (step.result or step.error) for step in tools),
    }
    found = [f"the source has no {what}" for what, lacked in lacks.items() if lacked]
    if not all(is_balanced(call.turns) for _, call in models):
        found.append("some requests hold a tool call or a result alone, which providers refuse")
    return found + sorted(draft.gaps)


def _missing_content(draft: Draft) -> tuple[MissingContent, ...]:
    models = [(step, step.exchange) for step in draft.steps if step.exchange]
    lacks: dict[MissingContent, bool] = {
        "prompts": any(not call.turns for _, call in models),
        "responses": any(not (call.reply or step.error) for step, call in models),
        "arguments": any(step.lacks_arguments for step in draft.steps),
    }
    return tuple(content for content, lacked in lacks.items() if lacked)


def write_events(draft: Draft, id_: str, redactor: "Redactor | None") -> list[TraceEvent]:
    if redactor:
        _show_secrets(draft, redactor)
    writer = _Writer(id_, redactor, draft.start_us or _UNDATED)
    writer.journal.start(
        encodable(draft.name),
        Stored(draft.input),
        tags=draft.tags,
        at=writer.now,
        origin=draft.origin,
        notes=notes(draft),
    )
    for step in draft.steps:
        writer.begin(step)
    writer.answer_all()
    if draft.error:
        ending = Ending("failed", error=draft.error)
    elif draft.unfinished:
        ending = Ending("incomplete")
    else:
        ending = Ending(output=Stored(draft.output))
    why = [draft.unfinished] if draft.unfinished and not draft.error else []
    details = RunDetails(missing=_missing_content(draft))
    writer.journal.end(ending, details, notes=why, at=max(writer.now, draft.end_us or 0))
    if draft.end_us is None:
        writer.forget_duration()
    return writer.events


def _show_secrets(draft: Draft, redactor: "Redactor") -> None:
    """Lets the redactor see every field first, so that it hides their values in earlier text."""
    values = [[step.arguments, step.result and step.result.value] for step in draft.steps]
    replies = [step.exchange.reply for step in draft.steps if step.exchange]
    asked = [call.arguments for reply in replies if reply for call in reply.calls]
    redactor.stored(Stored([draft.input, draft.output, draft.tags, values, asked]))


class _Writer:
    """Begins steps in order, and ends each where it ended among the others."""

    def __init__(self, id_: str, redactor: "Redactor | None", start_us: int) -> None:
        self.events: list[TraceEvent] = []
        self.journal = Journal(id_, self.events.append, redactor)
        self.now = start_us
        self._begun: list[OpenStep] = []
        self._under_way: list[tuple[DraftStep, OpenStep]] = []
        self._forks: dict[int | None, int] = {}
        self._branches: Counter[str] = Counter()

    def begin(self, step: DraftStep) -> None:
        self._answer([entry for entry in self._under_way if not self._outlasts(*entry, step)])
        self.now = max(self.now, step.start_us or 0)
        begun = self.journal.call(_call(step), self._place(step), at=self.now)
        self._begun.append(begun)
        self._under_way.append((step, begun))

    def answer_all(self) -> None:
        self._answer(list(self._under_way))

    def forget_duration(self) -> None:
        """The journal measures every answer and end. An unknown duration is not one of zero."""
        self.events[-1] = self.events[-1].model_copy(update={"duration_us": None})

    def _outlasts(self, earlier: DraftStep, begun: OpenStep, step: DraftStep) -> bool:
        parent = None if step.parent is None else step.parent + 1
        while parent is not None and parent != begun.index:
            parent = self._begun[parent - 1].event.parent
        if parent is not None:
            return True
        if earlier.end_us and step.start_us:
            return earlier.end_us > step.start_us
        return earlier.parallel and step.parallel and step.kind == "tool"

    def _place(self, step: DraftStep) -> StepPosition:
        place = StepPosition(agent=encodable(step.agent))
        if step.parent is not None:
            outer = self._begun[step.parent].event
            place = StepPosition(outer.step, place.agent, outer.branch, outer.branch_seq)
        if not step.parallel or step.kind == "model":
            self._forks.pop(step.parent, None)
        if not step.parallel:
            return place
        # The calls of one answer fork together, so none of them precedes another.
        fork = self.journal.seq
        if step.kind == "tool":
            fork = self._forks.setdefault(step.parent, fork)
        self._branches[place.branch] += 1
        branch = f"{place.branch}.{self._branches[place.branch]}".removeprefix(".")
        return place._replace(branch=branch, branch_seq=fork)

    def _answer(self, ended: list[tuple[DraftStep, OpenStep]]) -> None:
        done = {begun.index for _, begun in ended}
        self._under_way = [entry for entry in self._under_way if entry[1].index not in done]
        for step, begun in sorted(ended, key=lambda e: (e[0].end_us or 0, -(e[0].parent or 0))):
            if outcome := _outcome(step):
                self.now = max(self.now, step.end_us or 0)
                took = (
                    max(0, step.end_us - step.start_us) if step.start_us and step.end_us else None
                )
                self.journal.answer(begun, replace(outcome, duration_us=took), at=self.now)
                if took is None:
                    self.forget_duration()


def _call(step: DraftStep) -> Call:
    if step.exchange is None:
        name, arguments = encodable(step.name), Stored(step.arguments)
        return ToolInvocation(name, arguments, "tool" if step.kind == "tool" else "value")
    body = _request(step.exchange)
    return ModelInvocation(PROVIDER, Request("POST", URL, dumps(body).encode()), body)


def _request(exchange: Reading) -> Json:
    # OpenAI refuses these two when there are no tools.
    unusable = () if exchange.tools else ("tool_choice", "parallel_tool_calls")
    return present(
        model=exchange.model,
        tools=exchange.tools or None,
        **{name: value for name, value in exchange.parameters.items() if name not in unusable},
        messages=[turn.to_chat() for turn in exchange.turns],
    )


def _outcome(step: DraftStep) -> Outcome | None:
    """`None` where the source has no response. None is made up."""
    if step.error:
        return Outcome("failed", error=step.error)
    if step.exchange is None:
        return Outcome(result=step.result) if step.result else None
    if step.exchange.reply is None:
        return None
    body = dumps(_completion(step.exchange)).encode()
    return Outcome(response=Response(200, body, {"content-type": "application/json"}))


def _completion(exchange: Reading) -> Json:
    assert exchange.reply
    said = (exchange.finish or "").lower()
    finish = "tool_calls" if exchange.reply.calls else "stop"
    finish = "length" if said in _CUT_SHORT else "content_filter" if said in _FILTERED else finish
    message = exchange.reply.to_chat()
    for call in message.get("tool_calls", ()):
        call["id"] = call["id"] or ""
    cached = exchange.usage.cached
    usage = present(
        prompt_tokens=exchange.usage.input,
        completion_tokens=exchange.usage.output,
        prompt_tokens_details=None if cached is None else {"cached_tokens": cached},
    )
    return present(
        id=exchange.response_id,
        object="chat.completion",
        model=exchange.revision,
        choices=[{"index": 0, "message": message, "finish_reason": finish}],
        usage=usage or None,
    )
