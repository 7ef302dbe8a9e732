"""The values that the stages of a diff pass to each other."""

from dataclasses import dataclass
from typing import NamedTuple

from replay_engine.diffing.json_diff import ABSENT
from replay_engine.jsontext import Json
from replay_engine.schemas import Effect
from replay_engine.schemas.results import DivergenceType

MAX_FIELDS = 20
"""How many changed fields of one call, request or output are listed."""


@dataclass(frozen=True, slots=True, eq=False)
class Action:
    """A call that an agent made or that a model decided on, in the form that is compared."""

    name: str
    arguments: Json
    """Without the ignored paths."""
    key: tuple[str, str]
    """Equal for two calls that match under the rules."""
    effect: Effect | None
    """`None` for a recorded value, such as the time."""
    step: int
    changes_world: bool
    """Whether it is a write that succeeded, or a write whose outcome is unknown."""
    lost: tuple[str, ...] = ()
    """JSON Pointers to the arguments that could not be stored."""
    missed: bool = False
    decided: bool = False
    """True if the model at `step` asked for the call, and false if `step` made it."""


@dataclass(frozen=True, slots=True, eq=False)
class Difference:
    """A `Divergence` in the making. It keeps raw values, and a later stage may change `counts`."""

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
        """The stronger effect of the two calls."""
        effects = {action.effect for action in (self.before, self.after) if action}
        return next((effect for effect in ("write", "read", "none") if effect in effects), None)

    @property
    def missed(self) -> bool:
        return self.after is not None and self.after.missed


class UnjudgedReason(NamedTuple):
    """Why a run is `unjudged` if none of its differences counts. Reports group runs by `cause`."""

    cause: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.explanation}"

    @staticmethod
    def cause_of(reason: str) -> str:
        """The cause in a verdict's `reason`, whose form `cause: explanation` is documented."""
        return reason.partition(":")[0]
