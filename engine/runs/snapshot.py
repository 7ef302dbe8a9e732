"""The state of a run at the moment when one of its steps began."""

from collections import Counter
from dataclasses import dataclass

from replay_engine.errors import UsageError
from replay_engine.jsontext import Json
from replay_engine.providers.neutral import ToolCall, Usage
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step
from replay_engine.stored import STATE_STEP_PREFIX, Stored, parse_state


@dataclass(frozen=True, slots=True)
class RunSnapshot:
    """What a run looked like when `step` had been called and not yet answered."""

    step: Step
    model_step: ModelStep | None
    """The step itself if it calls a model, or else the model call that led to it."""
    in_flight: list[Step]
    """Calls without an answer yet, this step among them."""
    requested: list[ToolCall]
    """Calls that the model has asked for, and the agent has not begun."""
    usage: Usage
    state: dict[str, Json]
    """Tracked state, as the tools so far have left it."""


def snapshot_at(run: Run, index: int) -> RunSnapshot:
    """The run's state as step `index` began. Raises `UsageError` if there is no such step."""
    step = next((step for step in run.steps if step.index == index), None)
    if step is None:
        known = f"Its last is step {run.steps[-1].index}." if run.steps else "It has no steps."
        raise UsageError(f"Run {run.id} has no step {index}. {known}")
    begun = [other for other in run.steps if other.call.seq <= step.call.seq]
    done = {other.index for other in begun if other.answer and other.answer.seq < step.call.seq}
    answered = [other for other in begun if other.index in done]
    model_step = step if isinstance(step, ModelStep) else _deciding_step(step, answered)
    return RunSnapshot(
        step,
        model_step,
        [other for other in begun if other.index not in done],
        _not_begun(model_step, begun) if model_step and model_step is not step else [],
        usage_of(answered),
        _state(answered),
    )


def usage_of(steps: list[Step]) -> Usage:
    """The tokens of these steps together. A count that no step gives stays unknown."""
    usages = [step.usage for step in steps if isinstance(step, ModelStep)]

    def total(counts: list[int | None]) -> int | None:
        known = [count for count in counts if count is not None]
        return sum(known) if known or not counts else None

    return Usage(
        total([usage.input for usage in usages]),
        total([usage.cached for usage in usages]),
        total([usage.output for usage in usages]),
    )


def _deciding_step(step: Step, answered: list[Step]) -> ModelStep | None:
    """The latest decision of the step's own agent, preferring its own branch, or else of any."""
    decisions = [other for other in answered if isinstance(other, ModelStep) and other.is_decision]
    return max(
        decisions,
        key=lambda other: (
            (other.agent, other.parent) == (step.agent, step.parent),
            other.precedes(step),
            other.index,
        ),
        default=None,
    )


def _not_begun(model_step: ModelStep, begun: list[Step]) -> list[ToolCall]:
    since = [step for step in begun if step.index > model_step.index]
    made = Counter(s.name for s in since if s.kind == "tool" and s.parent == model_step.parent)
    remaining = []
    for call in model_step.tool_calls:
        made[call.name] -= 1
        if made[call.name] < 0:
            remaining.append(call)
    return remaining


def _state(answered: list[Step]) -> dict[str, Json]:
    state: dict[str, Json] = {}
    answers = (step.answer for step in answered if step.answer)
    for answer in sorted(answers, key=lambda answer: answer.seq):
        if answer.step_kind == "value" and answer.name.startswith(STATE_STEP_PREFIX):
            state[answer.name.removeprefix(STATE_STEP_PREFIX)] = Stored.parse(
                answer.payload, {}
            ).value
        state |= {name: stored.value for name, stored in parse_state(answer.state).items()}
    return state
