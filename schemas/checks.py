"""What checks say of a replay: one frozen model for each kind of record in `check.v1.avsc`.

The `.avsc` file documents every field.
"""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

CheckOutcome: TypeAlias = Literal["fixed", "broken", "same", "unknown"]
CheckAnswer: TypeAlias = Literal["better", "worse", "same", "unknown"]


class _ScoredEvent(BaseModel):
    model_config = ConfigDict(frozen=True)

    replay_id: str = ""
    timestamp_us: int = 0
    check: str
    reason: str | None = None
    recorded: float | None = None
    candidate: float | None = None
    control: float | None = None
    model_judged: bool = False


class CheckResult(_ScoredEvent):
    """One check on one run."""

    kind: Literal["check"] = "check"
    run_id: str = ""
    attempt_id: str = ""
    outcome: CheckOutcome
    candidate_scores: tuple[float, ...] = ()
    control_scores: tuple[float, ...] = ()
    boolean: bool = False
    sampled: bool = False
    substituted: int = 0
    simulated: bool = False


class CheckSummary(_ScoredEvent):
    """One check on all the runs of a replay."""

    kind: Literal["check_summary"] = "check_summary"
    answer: CheckAnswer
    fixed: int = 0
    broken: int = 0
    same: int = 0
    unknown: int = 0
    simulated_fixed: int = 0
    simulated_broken: int = 0
    simulated_same: int = 0
    simulated_answer: CheckAnswer | None = None
    p_value: float | None = None


CheckEvent: TypeAlias = CheckResult | CheckSummary
