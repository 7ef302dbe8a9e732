"""The protocol of a source of `--on-miss`, what it is given, and what it can decide."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.boundary import Scope
from replay_engine.choices import MissSource
from replay_engine.recording.journal import OpenStep
from replay_engine.runs.run import Run, Stop
from replay_engine.schemas import Effect


@dataclass(frozen=True, slots=True)
class Miss:
    """A call of the candidate's that the recording has no answer for."""

    call: ToolInvocation
    """As the candidate made it. Unlike `step.call`, it is not redacted."""
    step: OpenStep
    scope: Scope
    effect: Effect | None
    """`None` for a value."""
    recording: Run
    so_far: Callable[[], Run]
    """The candidate's run up to now."""

    @property
    def is_users(self) -> bool:
        """Whether it is a tool or a `@recorded` function, and not a value of a framework's."""
        return self.call.kind == "tool" or self.call.function is not None


@dataclass(frozen=True, slots=True)
class Substitute:
    """Give the candidate this outcome in place of a recorded one."""

    outcome: Outcome
    source: MissSource


@dataclass(frozen=True, slots=True)
class Execute:
    """Really make the call, and let it open connections."""


@dataclass(frozen=True, slots=True)
class Decline:
    """Leave the miss to the next source. If none is left, the attempt ends."""

    reason: str | None = None
    """A sentence for the report, if the user might have expected an answer."""


MissResolution: TypeAlias = Substitute | Execute | Decline | Stop
"""A `Stop` ends the attempt because the source itself has failed."""


class MissPolicy(Protocol):
    """One for each attempt. It is called from any of the candidate's threads, and may block."""

    def resolve(self, miss: Miss) -> MissResolution: ...
