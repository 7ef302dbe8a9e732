"""What a replay does with a model call. Each mode has a policy; the others are in `live/`."""

from typing import NamedTuple, NoReturn, Protocol

from replay_engine.calls import ModelInvocation, Outcome
from replay_engine.recording.journal import Journal, OpenStep
from replay_engine.runs.run import Stop
from replay_engine.runs.steps import ModelStep, Step


class ReplayControl(Protocol):
    """The methods of `Replayer` that a policy may call."""

    @property
    def journal(self) -> Journal: ...

    def from_log(self, step: OpenStep, recorded: Step) -> Outcome:
        """Ends the step with the recorded answer, and returns that."""

    def miss(self, step: OpenStep, why: str) -> NoReturn:
        """Ends the step as missed, and the attempt with it."""

    def halt(self, stop: Stop) -> NoReturn:
        """Ends the attempt."""


class PendingModelCall(NamedTuple):
    """A model call of the candidate's that is waiting for its answer."""

    replayer: ReplayControl
    step: OpenStep
    call: ModelInvocation
    """As the policy prepared it. Unlike `step.call`, it is not redacted."""
    recorded: ModelStep | None
    """The matching step of the baseline: one with the same request, or else the most similar."""
    same: bool
    """Whether the two requests match."""

    def from_log(self) -> Outcome:
        """Answers with the recorded step, or stops the attempt as a miss if there is none."""
        if self.recorded is None:
            self.replayer.miss(self.step, "the recording has no further model call")
        return self.replayer.from_log(self.step, self.recorded)


class ModelPolicy(Protocol):
    """One for each attempt. Its methods are called from any of the candidate's threads."""

    @property
    def blocks(self) -> bool:
        """Whether `answer` may wait for a real model."""

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        """Applies any changes to the call, before it is stored and matched."""

    def answer(self, pending: PendingModelCall) -> Outcome:
        """Returns what the agent gets. It must end the step in the journal, or stop the attempt."""


class OfflinePolicy:
    """Every answer comes from the log, even to a request that has changed."""

    blocks = False

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        return call

    def answer(self, pending: PendingModelCall) -> Outcome:
        return pending.from_log()
