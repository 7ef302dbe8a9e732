"""A difference, while it is still being weighed, and a reason not to vouch for a run."""

from dataclasses import dataclass
from typing import NamedTuple

from replay_engine.diffing.json_diff import ABSENT
from replay_engine.jsontext import Json
from replay_engine.rules import Effect
from replay_engine.schemas.results import DivergenceType

MAX_FIELDS = 20
"""How many changed fields of one call, request or output are listed."""


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A call that an agent made, or that a model decided on."""

    name: str
    arguments: Json
    """Without the ignored paths."""
    key: tuple[str, str]
    """Equal for calls that match."""
    effect: Effect | None
    """`None` for a value from outside, which is no decision."""
    step: int
    changes_world: bool
    """A write that took effect, or that may have: its outcome is not recorded."""
    lost: tuple[str, ...] = ()
    """Pointers to the arguments that are not in the log."""
    missed: bool = False
    decided: bool = False
    """Whether it is a model's answer at `step`, rather than the step itself."""


@dataclass(frozen=True, slots=True, eq=False)
class Difference:
    """Becomes a `Divergence`."""

    step: int
    type: DivergenceType
    counts: bool
    recorded: Json = ABSENT
    candidate: Json = ABSENT
    candidate_step: int | None = None
    path: str | None = None
    tool: str | None = None
    detail: str | None = None
    before: Action | None = None
    after: Action | None = None
    model_judged: bool = False
    consistent: bool | None = None

    @property
    def effect(self) -> str | None:
        """The stronger effect of the calls concerned."""
        effects = {action.effect for action in (self.before, self.after) if action}
        return next((effect for effect in ("write", "read", "none") if effect in effects), None)

    @property
    def missed(self) -> bool:
        return self.after is not None and self.after.missed


class UnjudgedReason(NamedTuple):
    """Why a run in which nothing counts is `unjudged`. Reports group runs by `cause`."""

    cause: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.explanation}"

    @staticmethod
    def cause_of(reason: str) -> str:
        """The cause in a verdict's `reason`, whose form `cause: explanation` is documented."""
        return reason.partition(":")[0]
