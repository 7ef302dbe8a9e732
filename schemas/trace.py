"""The events of a run: one frozen model for each kind of record in `trace.v1.avsc`.

A run is a `RunStarted`, a `CallMade` and a `CallAnswered` for each step, and a `RunEnded`, numbered
by `seq`. The `.avsc` file documents every field.
"""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from replay_engine.schemas import Effect

StepKind: TypeAlias = Literal["model", "tool", "value"]
RunStatus: TypeAlias = Literal["ok", "failed", "incomplete"]
StepStatus: TypeAlias = Literal["ok", "failed", "cut", "abandoned", "too_large", "missed"]
Source: TypeAlias = Literal["executed", "log", "substituted"]
Role: TypeAlias = Literal["candidate", "control"]

UNSEQUENCED = -1
"""The `seq` of tags added after the end, whose writer cannot know the run's counter."""


class _RunEvent(BaseModel):
    model_config = ConfigDict(frozen=True)

    run_id: str
    seq: int
    timestamp_us: int


class _PayloadEvent(_RunEvent):
    """An event that holds a Python value: JSON text in `payload`, and its `types` beside it."""

    payload: str | None = None
    types: dict[str, str] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()


class RunStarted(_PayloadEvent):
    """An agent was called. `payload` holds its arguments by name."""

    kind: Literal["run_started"] = "run_started"
    name: str
    tags: dict[str, str] = Field(default_factory=dict)
    commit: str | None = None
    origin: str | None = None
    replay_id: str | None = None
    baseline_id: str | None = None
    details: str | None = None


class CallMade(_PayloadEvent):
    """A step began. Written before it executes, so a crash shows what was in flight."""

    kind: Literal["call"] = "call"
    step: int
    step_kind: StepKind
    name: str
    parent: int | None = None
    agent: str = ""
    branch: str = ""
    branch_seq: int = 0
    outer_seqs: tuple[int, ...] = ()
    effect: Effect | None = None
    ignore: tuple[str, ...] = ()
    live: bool = False
    provider: str | None = None
    model: str | None = None
    parameters: str | None = None
    method: str | None = None
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    body: bytes | None = None
    base_step: int | None = None
    copies: tuple[int, ...] = ()
    digest: bytes | None = None


class _AnswerEvent(_PayloadEvent):
    step: int
    status: StepStatus
    error_type: str | None = None
    error: str | None = None
    provider: str | None = None
    model: str | None = None
    http_status: int | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    body: bytes | None = None
    revision: str | None = None
    decides: bool | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    duration_us: int | None = None
    answered_by: int | None = None


class CallAnswered(_AnswerEvent):
    """A step ended.

    `cut`: the other side broke off a stream. `abandoned`: the agent left it early, or cancelled
    the call. `too_large`: the call or its answer was past the size limit and is not stored.
    `missed`: a candidate's call had no recorded answer.
    """

    kind: Literal["response"] = "response"
    step_kind: StepKind
    name: str
    pieces: tuple[int, ...] = ()
    first_byte_us: int | None = None
    state: str | None = None
    source: Source = "executed"
    details: str | None = None


class Sampled(_AnswerEvent):
    """A real model's answer to a step of a stepwise replay. The agent never saw it."""

    kind: Literal["sample"] = "sample"
    role: Role


class RunEnded(_PayloadEvent):
    """The agent returned or raised. With a `stop`, the first of `notes` explains it."""

    kind: Literal["run_ended"] = "run_ended"
    name: str
    status: RunStatus
    tags: dict[str, str] = Field(default_factory=dict)
    error_type: str | None = None
    error: str | None = None
    duration_us: int | None = None
    stop: str | None = None
    details: str | None = None


class Tagged(_RunEvent):
    """Tags were added, during the run or after it."""

    kind: Literal["tags"] = "tags"
    tags: dict[str, str]


class Chunk(_RunEvent):
    """A piece of an encoded event that is too large for one record. Only a log sees these."""

    kind: Literal["chunk"] = "chunk"
    chunk_index: int
    chunk_count: int
    body: bytes


TraceEvent: TypeAlias = RunStarted | CallMade | CallAnswered | Sampled | RunEnded | Tagged
