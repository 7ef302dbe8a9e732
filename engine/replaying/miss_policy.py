"""What a replay does with a tool call or a value that has no recorded answer: `--on-miss`.

The replayer stores and labels whatever a policy decides. `docs/architecture.md` has the steps for
adding one.
"""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.values.encode import store_error
from replay_engine.errors import MissError
from replay_engine.options import ReplayOptions
from replay_engine.rules import Rules


@dataclass(frozen=True, slots=True)
class Substitute:
    """Give the candidate this outcome in place of a recorded one."""

    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Execute:
    """Really make the call, and let it open connections."""


@dataclass(frozen=True, slots=True)
class Decline:
    """End the attempt at this miss."""

    reason: str | None = None
    """A sentence for the report, if the user might have expected an answer."""


MissResolution: TypeAlias = Substitute | Execute | Decline


class MissPolicy(Protocol):
    """One for each attempt. It is called from any of the candidate's threads."""

    def resolve(self, call: ToolInvocation) -> MissResolution:
        """Decides what becomes of a call that missed. `call` is not redacted."""


class StopOnMiss:
    """`--on-miss stop`."""

    def resolve(self, call: ToolInvocation) -> MissResolution:
        return Decline()


class ErrorOnMiss:
    """`--on-miss error`: the tool raises `MissError`, and the candidate goes on from there.

    A missed value, such as the time, still ends the attempt.
    """

    def resolve(self, call: ToolInvocation) -> MissResolution:
        if call.kind != "tool":
            return Decline()
        error = MissError(f"{call.name} is not available with these arguments.")
        return Substitute(Outcome("failed", error=store_error(error)))


class ExecuteOnMiss:
    """`--on-miss live`: the call really runs, unless it is a write."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    def resolve(self, call: ToolInvocation) -> MissResolution:
        if call.kind == "tool" and self._rules.effect(call.name, call.effect) == "write":
            return Decline("It is a write, which --on-miss live never runs")
        return Execute()


def miss_policy(options: ReplayOptions) -> MissPolicy:
    """The policy that `options.on_miss` names."""
    match options.on_miss:
        case "stop":
            return StopOnMiss()
        case "error":
            return ErrorOnMiss()
        case "live":
            return ExecuteOnMiss(options.rules)
