"""Finds pairs of steps that happened in one order in the recording, and in the other now."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias

from replay_engine.diffing.align import Alignment, longest_rising
from replay_engine.diffing.calls import call_origins
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Difference
from replay_engine.runs.steps import ModelStep, Step, ToolStep

_MatchedSteps: TypeAlias = tuple[Step, Step]


def compare_order(alignment: Alignment, context: DiffContext) -> Iterator[Difference]:
    """One difference for each step that moved, however many steps it moved past."""
    pairs = alignment.pairs
    stayed = set(longest_rising([candidate.index for _, candidate in pairs]))
    model_reordered = _reordered_by_model(alignment, context)
    reported = set()
    for position, moved in enumerate(pairs):
        if position in stayed:
            continue
        crossings = [(other, moved) for other in pairs[:position]]
        crossings += [(moved, other) for other in pairs[position + 1 :]]
        differences = (
            _order_difference(first, second, context)
            for first, second in crossings
            if second[1].precedes(first[1])
            and first[0].precedes(second[0])
            and not model_reordered(first, second)
        )
        worst = max(differences, key=lambda one: (one.counts, one.effect == "write"), default=None)
        if worst and worst.step not in reported:
            reported.add(worst.step)
            yield worst


def _reordered_by_model(
    alignment: Alignment, context: DiffContext
) -> Callable[[_MatchedSteps, _MatchedSteps], bool]:
    """A test of whether two tool steps swapped because one decision listed them the other way.

    That is no change of order: the calls of a decision are parallel, even if made one by one.
    """
    origins = cache(
        lambda: (
            call_origins(alignment.recorded, context) | call_origins(alignment.candidate, context)
        )
    )

    def reordered(first: _MatchedSteps, second: _MatchedSteps) -> bool:
        ways = set()
        for one, other in zip(first, second, strict=True):
            if not isinstance(one, ToolStep) or not isinstance(other, ToolStep):
                return False
            origin, other_origin = origins().get(one), origins().get(other)
            if not origin or not other_origin or origin.model_step != other_origin.model_step:
                return False
            ways.add(origin.position < other_origin.position)
        return len(ways) == 2

    return reordered


def _order_difference(
    first: _MatchedSteps, second: _MatchedSteps, context: DiffContext
) -> Difference:
    due, early = first[0], second[1]
    before = None if isinstance(due, ModelStep) else context.step_call(due)
    after = None if isinstance(early, ModelStep) else context.step_call(early)
    late = first[1]
    notes = [note for step in (early, late) if step.answer for note in step.answer.notes]
    return Difference(
        due.index,
        "order_changed",
        context.counts(before) and context.counts(after),
        recorded=[due.name, early.name],
        candidate=[early.name, due.name],
        candidate_step=early.index,
        tool=before.name if before else None,
        detail="\n".join([f"Step {second[0].index} now comes before step {due.index}.", *notes]),
        before=before,
        after=after,
    )
