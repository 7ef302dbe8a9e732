"""The results of a replay: one frozen model for each kind of record in `result.v1.avsc`.

The `.avsc` file documents every field.
"""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

DivergenceType: TypeAlias = Literal[
    "request_changed",
    "model_call_added",
    "model_call_removed",
    "tool_added",
    "tool_removed",
    "tool_changed",
    "arguments_changed",
    "order_changed",
    "text_changed",
    "output_changed",
    "status_changed",
]
VerdictName: TypeAlias = Literal["identical", "equivalent", "diverged", "unjudged"]


class _ReplayEvent(BaseModel):
    model_config = ConfigDict(frozen=True)

    replay_id: str
    timestamp_us: int


class Divergence(_ReplayEvent):
    """One way in which a candidate's run differs from the recording."""

    kind: Literal["divergence"] = "divergence"
    run_id: str
    attempt_id: str
    step: int
    candidate_step: int | None = None
    type: DivergenceType
    tool: str | None = None
    effect: str | None = None
    path: str | None = None
    recorded: str | None = None
    candidate: str | None = None
    truncated: bool = False
    counts: bool
    detail: str | None = None
    model_judged: bool = False
    consistent: bool | None = None
    missed: bool = False


class _MeasuredEvent(_ReplayEvent):
    """The counts and costs that a verdict gives for one run, and a summary for all of them."""

    decisions: int = 0
    compared: int = 0
    confounded: bool = False
    substituted: int = 0
    not_exercised: int = 0
    unchecked_texts: int = 0
    live_model_calls: int = 0
    recorded_input_tokens: int | None = None
    recorded_output_tokens: int | None = None
    recorded_cost: float | None = None
    recorded_latency_us: int | None = None
    candidate_input_tokens: int | None = None
    candidate_output_tokens: int | None = None
    candidate_cost: float | None = None
    candidate_latency_us: int | None = None
    changes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    agent: str | None = None
    mode: str | None = None
    compare: str | None = None
    fingerprint: str | None = None
    details: str | None = None


class Verdict(_MeasuredEvent):
    """The result of one attempt on one run. Its divergences come before it in the topic."""

    kind: Literal["verdict"] = "verdict"
    run_id: str
    attempt_id: str
    name: str
    verdict: VerdictName
    reason: str | None = None
    first_step: int | None = None
    divergences: int = 0
    model_judged: bool = False
    samples: str | None = None
    planned: int | None = None


class Summary(_MeasuredEvent):
    """The totals of a replay that has ended."""

    kind: Literal["summary"] = "summary"
    runs: int = 0
    identical: int = 0
    equivalent: int = 0
    diverged: int = 0
    unjudged: int = 0
    skipped: int = 0
    undecodable: int = 0
    changed: bool | None = None
    p_value: float | None = None
    too_few_samples: bool = False
    candidate_rate: tuple[float, ...] = ()
    control_rate: tuple[float, ...] = ()


ResultEvent: TypeAlias = Divergence | Verdict | Summary
