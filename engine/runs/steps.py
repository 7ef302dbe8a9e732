"""The steps of a run: read-only views of their events, parsed when first asked."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import ClassVar, Literal, TypeAlias

from replay_engine import providers
from replay_engine.calls import ModelInvocation, Outcome, Request, Response
from replay_engine.choices import MissSource
from replay_engine.jsontext import Json
from replay_engine.providers.neutral import Prompt, Reply, ToolCall, Usage
from replay_engine.rules import Rules
from replay_engine.runs.deltas import Requests
from replay_engine.runs.details import AnswerDetails
from replay_engine.schemas import Effect
from replay_engine.schemas.trace import CallAnswered, CallMade, Sampled, StepStatus
from replay_engine.stored import Raised, Stored, parse_state

_NO_DETAILS = AnswerDetails()


@dataclass(frozen=True, eq=False)
class _BaseStep:
    call: CallMade = field(repr=False)
    answer: CallAnswered | None = field(repr=False)
    """`None` if the call was in flight when the run ended, or an import had no response."""

    @property
    def index(self) -> int:
        return self.call.step

    @property
    def parent(self) -> int | None:
        """The index of the tool step inside which this one was made."""
        return self.call.parent

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def agent(self) -> str:
        """The sub-agents that made the step, joined by `/`. Empty for the run's own agent."""
        return self.call.agent

    @property
    def branch(self) -> str:
        return self.call.branch

    @property
    def status(self) -> StepStatus | Literal["unanswered"]:
        return self.answer.status if self.answer else "unanswered"

    @property
    def source(self) -> Literal["log", "executed"] | MissSource | None:
        """Where the answer came from: the log, a real call, or a source of `--on-miss`."""
        if self.answer is None:
            return None
        return self.substitute if self.answer.source == "substituted" else self.answer.source

    @property
    def substituted(self) -> bool:
        """Whether `--on-miss` gave the answer."""
        return self.answer is not None and self.answer.source == "substituted"

    @property
    def substitute(self) -> MissSource | None:
        """The source of `--on-miss` that first gave the answer, even if this is a copy of it."""
        if not self.substituted:
            return self.answer_details.substitute
        # Release 0.1.0 had these two sources, and did not label them.
        unlabelled: MissSource = (
            "error" if self.error and self.error.type == "MissError" else "live"
        )
        return self.answer_details.substitute or unlabelled

    @property
    def answer_details(self) -> AnswerDetails:
        with suppress(ValueError):  # A later release may know other sources.
            if self.answer and self.answer.details:
                return AnswerDetails.model_validate_json(self.answer.details)
        return _NO_DETAILS

    @property
    def answered_by(self) -> int | None:
        """In a candidate's run, the baseline step that this one was matched with."""
        return self.answer.answered_by if self.answer else None

    @property
    def duration_us(self) -> int | None:
        return self.answer.duration_us if self.answer else None

    @cached_property
    def error(self) -> Raised | None:
        return Raised.parse(self.answer.error_type, self.answer.error) if self.answer else None

    @property
    def outcome(self) -> Outcome | None:
        """A fresh copy of the answer that a replay would give, if there is one."""
        answer = self.answer
        if answer is None or answer.status == "too_large" or answer.status == "missed":
            return None
        return Outcome(
            answer.status,
            None if answer.payload is None else Stored.parse(answer.payload, answer.types),
            _response(answer, answer.pieces),
            Raised.parse(answer.error_type, answer.error),
            answer.first_byte_us,
            parse_state(answer.state),
            answer.duration_us,
        )

    def precedes(self, other: "_BaseStep") -> bool:
        """Whether this step is bound to come first. Steps with no such order are parallel."""
        return precedes(self.call, self.answer.seq if self.answer else None, other.call)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.index} {self.name!r} {self.status}>"


@dataclass(frozen=True, eq=False, repr=False)
class _FunctionStep(_BaseStep):
    @cached_property
    def stored_arguments(self) -> Stored:
        return Stored.parse(self.call.payload, self.call.types).with_sorted_pairs()

    @cached_property
    def stored_result(self) -> Stored:
        return Stored.parse(self.answer.payload, self.answer.types) if self.answer else Stored()

    @property
    def arguments(self) -> Json:
        return self.stored_arguments.value

    @property
    def result(self) -> Json:
        return self.stored_result.value


@dataclass(frozen=True, eq=False, repr=False)
class ToolStep(_FunctionStep):
    """A call of a tool."""

    kind: ClassVar[Literal["tool"]] = "tool"
    effect: Effect
    """As declared in code, or else by the settings that the run was read with."""


@dataclass(frozen=True, eq=False, repr=False)
class ValueStep(_FunctionStep):
    """Any other value from outside: the time, a random number, the user's next message."""

    kind: ClassVar[Literal["value"]] = "value"


@dataclass(frozen=True, eq=False)
class Sample:
    """A real model's answer to a step of a stepwise replay."""

    event: Sampled

    @cached_property
    def reply(self) -> Reply:
        return _reply(self.event.provider, self.event)


@dataclass(frozen=True, eq=False, repr=False)
class ModelStep(_BaseStep):
    """A call of a model."""

    kind: ClassVar[Literal["model"]] = "model"
    requests: Requests
    samples: tuple[Sample, ...] = ()
    retried: bool = False
    """Whether it failed and the same request was sent again. A diff skips such a step."""

    @property
    def provider(self) -> str:
        return self.call.provider or ""

    @property
    def url(self) -> str:
        return self.call.url or ""

    @property
    def body(self) -> bytes:
        """The request's bytes, rebuilt each time to save memory. May raise `CorruptRunError`."""
        return self.requests.body(self.index)

    @property
    def request(self) -> Json:
        """The whole body, parsed. `None` for a request without one, such as a poll."""
        body = self.body
        return json.loads(body) if body else None

    @property
    def invocation(self) -> ModelInvocation:
        """The call as it crossed the boundary. Its URL comes from the log: never send it there."""
        request = Request(self.call.method or "POST", self.url, self.body, self.call.headers)
        return ModelInvocation(self.provider, request, self.request)

    @property
    def prompt(self) -> Prompt:
        """The request in the neutral form."""
        return providers.read_prompt(self.provider, self.url, self.request)

    @property
    def model(self) -> str | None:
        return self.call.model

    @property
    def parameters(self) -> dict[str, Json]:
        return dict(json.loads(self.call.parameters or "{}"))

    @property
    def revision(self) -> str | None:
        return self.answer.revision if self.answer else None

    @property
    def usage(self) -> Usage:
        if self.answer is None:
            return Usage()
        return Usage(self.answer.input_tokens, self.answer.cached_tokens, self.answer.output_tokens)

    @cached_property
    def reply(self) -> Reply:
        """The response in the neutral form."""
        return _reply(self.provider, self.answer)

    @property
    def text(self) -> str:
        return self.reply.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        return list(self.reply.tool_calls)

    @property
    def provider_calls(self) -> list[ToolCall]:
        return list(self.reply.provider_calls)

    @property
    def is_decision(self) -> bool:
        """Whether the model told the agent to do something, rather than failing or embedding."""
        answer = self.answer
        if answer is None or answer.status not in ("ok", "cut", "abandoned"):
            return False
        return self.reply.decides if answer.decides is None else answer.decides


Step: TypeAlias = ModelStep | ToolStep | ValueStep


def precedes(first: CallMade, first_ended: int | None, second: CallMade) -> bool:
    """Whether `first` is earlier in the same branch, or ended before `second`'s branch started.

    For nested branches, the start that counts is that of the branch where their paths split. A step
    may end before a parallel task starts a subtask, but that is only timing.
    """
    if first.branch == second.branch:
        return first.step < second.step
    if first_ended is None or not second.branch:
        return False
    segments = zip(first.branch.split("/"), second.branch.split("/"), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], segments))
    starts = (*second.outer_seqs, second.branch_seq)
    return shared < len(starts) and first_ended < starts[shared]


def _response(event: CallAnswered | Sampled, pieces: tuple[int, ...] = ()) -> Response | None:
    if event.http_status is None:
        return None
    return Response(event.http_status, event.body or b"", event.headers, pieces)


def _reply(provider: str | None, event: CallAnswered | Sampled | None) -> Reply:
    if event is not None and (response := _response(event)):
        return providers.read_reply(provider or "", response)
    error = event and Raised.parse(event.error_type, event.error)
    return Reply(complete=False, error=str(error) if error else None, decides=False)


def took_effect(step: ToolStep, rules: Rules) -> bool:
    """Whether the call may have changed something: always, unless the log shows that it failed."""
    if step.substitute or step.status not in ("ok", "failed"):
        return True
    return step.status == "ok" and not rules.is_failure(step.name, step.result)


def same_endpoint(one: CallMade, other: CallMade) -> bool:
    """Whether two model calls ask the same model through the same API, on whatever host."""
    if (one.provider, one.model) != (other.provider, other.model):
        return False
    if one.url == other.url:
        return True
    return len({providers.route(call.provider or "", call.url or "") for call in (one, other)}) == 1


def request_key(provider: str, body: Json, rules: Rules) -> str:
    """Text that is equal for two requests which differ only by chance, or in masked text."""
    return rules.key(providers.in_order_of(None, providers.comparable(provider, body)))
