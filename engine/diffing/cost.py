"""Totals the tokens, cost and latency of both runs for the verdict."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from replay_engine.diffing import prices
from replay_engine.diffing.align import Alignment
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.samples import ok_samples
from replay_engine.providers.neutral import Reply, Usage
from replay_engine.runs.steps import ModelStep, Sample
from replay_engine.schemas.trace import CallAnswered, Sampled


class _Spend(NamedTuple):
    answer: CallAnswered | Sampled
    step: ModelStep
    """The step whose request was answered."""
    reply: Callable[[], Reply]
    weight: float = 1

    @classmethod
    def of_step(cls, step: ModelStep) -> "list[_Spend]":
        return [cls(step.answer, step, lambda: step.reply)] if step.answer else []

    @classmethod
    def of_samples(cls, samples: Sequence[Sample], step: ModelStep) -> "list[_Spend]":
        reply = attrgetter("reply")
        return [cls(one.event, step, partial(reply, one), 1 / len(samples)) for one in samples]


def spending(alignment: Alignment, context: DiffContext) -> dict[str, Any]:
    """The `recorded_*` and `candidate_*` fields of the verdict."""
    old, new = _spends(alignment, context)
    # The price list takes a while to load, and an offline replay spends nothing.
    priced = context.options.mode != "offline" or not context.is_replay
    return _totals("recorded_", old, priced) | _totals("candidate_", new, priced)


def control_spending(alignment: Alignment) -> dict[str, Any]:
    """The same figures for the control. It met the same load as the candidate, which is ours."""
    spends = [
        spend
        for before, after in alignment.model_pairs
        if ok_samples(after, "candidate")
        for spend in _Spend.of_samples(ok_samples(after, "control"), before)
    ]
    return _totals("", spends, priced=True) if spends else {}


def _spends(alignment: Alignment, context: DiffContext) -> tuple[list[_Spend], list[_Spend]]:
    """Each run's model answers over the steps that both reached. A step's samples are averaged."""
    old: list[_Spend] = []
    new: list[_Spend] = []
    stepwise = context.is_replay and context.options.mode == "stepwise"
    for before, after in alignment.rows:
        recorded: list[_Spend] = []
        if isinstance(before, ModelStep) and before not in alignment.unreached:
            recorded = _Spend.of_step(before)
        if not isinstance(after, ModelStep):
            old += [] if stepwise else recorded
        elif stepwise:
            samples = ok_samples(after, "candidate")
            old += recorded if samples else []
            new += _Spend.of_samples(samples, after)
        elif after.answer and after.status != "missed":
            old += recorded
            new += recorded if after.source == "log" else _Spend.of_step(after)
    return old, new


def _totals(prefix: str, calls: Sequence[_Spend], priced: bool) -> dict[str, Any]:
    totals: dict[str, Any] = {}
    for name, measure in (
        ("input_tokens", "input_tokens"),
        ("output_tokens", "output_tokens"),
        ("latency_us", "duration_us"),
    ):
        known = [n * weight for a, _, _, weight in calls if (n := getattr(a, measure)) is not None]
        totals[f"{prefix}{name}"] = round(sum(known)) if known else None
    if priced:
        totals[f"{prefix}cost"] = _cost([one for one in calls if one[0].status != "failed"])
    return totals


def _cost(calls: Sequence[_Spend]) -> float | None:
    """`None` unless every call has a price, since a partial sum would pass for the whole."""
    total = 0.0
    for answer, step, reply, weight in calls:
        counts = (answer.input_tokens, answer.cached_tokens, answer.output_tokens)
        usage = Usage(*counts, reply().usage.cache_written)
        if (dollars := prices.cost(usage, answer.revision, step.model, url=step.url)) is None:
            return None
        total += dollars * weight
    return total if calls else None
