"""Compares the steps of two aligned runs, but for their requests and samples."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from replay_engine.diffing.align import Alignment
from replay_engine.diffing.calls import Origin, compare_calls, origins, retyped, unequal_calls
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Action, Difference
from replay_engine.diffing.samples import decided_calls, said_instead_of_called
from replay_engine.diffing.text import TextComparer
from replay_engine.jsontext import Json
from replay_engine.runs.steps import ModelStep, Step, ToolStep, ValueStep


class StepDiff:
    """A call that was both decided on and made is compared once, as it was made."""

    def __init__(
        self, alignment: Alignment, context: DiffContext, comparer: TextComparer, end: int
    ) -> None:
        self._alignment = alignment
        self._context = context
        self._comparer = comparer
        self._end = end
        self._carried_out: list[Difference] = []
        self._decided_at: dict[ModelStep, list[Action]] = {}

    def differences(self, final: Step | None) -> list[Difference]:
        """`final` is the recorded decision whose text is the run's answer, if one is."""
        rows = self._alignment.rows
        found: list[Difference] = []
        unpaired: set[tuple[bool, int | None]] = set()
        for (before, after), index in zip(rows, self._indices(), strict=True):
            step = before or after
            if step is None or before in self._alignment.unreached:
                continue
            if before is None or after is None:
                unpaired.add((before is None, step.index))
                is_write = isinstance(step, ToolStep) and self._context.made(step).changes_world
                if (before is None, step.parent) in unpaired and not is_write:
                    continue  # It came or went with the tool around it.
            if isinstance(before, ModelStep | None) and isinstance(after, ModelStep | None):
                found += self._models(before, after, index, final=before is final)
            elif not isinstance(before, ModelStep) and not isinstance(after, ModelStep):
                found += self._calls(before, after, index)
        if not any(difference.type != "text_changed" for difference in found):
            # The agent made the same calls of different decisions.
            found += [replace(one, counts=self._context.exact) for one in self._carried_out]
        return found

    def actions(self) -> tuple[list[Action], list[Action]]:
        """Each run's tool calls, with those that it had decided on and not made when it ended."""
        sides = []
        runs = (self._alignment.recorded, self._alignment.candidate)
        for steps, made in zip(runs, self._origins, strict=True):
            actions = [self._context.made(step) for step in steps if isinstance(step, ToolStep)]
            last = last_decision(steps)
            # To be told by the log to make a call, and not to make it, is to drop it.
            if last and not (steps is runs[1] and self._context.linked and last.source == "log"):
                calls = enumerate(self._decided(last))
                actions += [call for at, call in calls if Origin(last.index, at) not in made]
            sides.append(actions)
        return sides[0], sides[1]

    def _indices(self) -> list[int]:
        """The recording's step for each row: its own, or else the next."""
        indices = []
        following = self._end
        for before, _ in reversed(self._alignment.rows):
            following = before.index if before else following
            indices.append(following)
        return indices[::-1]

    def _calls(
        self, before: ToolStep | ValueStep | None, after: ToolStep | ValueStep | None, index: int
    ) -> list[Difference]:
        context = self._context
        same_tool = before and after and before.name == after.name
        if before and after and same_tool and before.call.payload == after.call.payload:
            return self._types(before, after) or self._outcomes(before, after)
        old, new = (context.made(step) if step else None for step in (before, after))
        found = compare_calls(old, new, index, context, _why_missed(after))
        if found or not before or not after:
            return found
        return self._types(before, after) or self._outcomes(before, after)

    def _types(self, before: ToolStep | ValueStep, after: ToolStep | ValueStep) -> list[Difference]:
        """Only a replay is sure to know the Python types on both sides."""
        if before.call.types == after.call.types or not self._context.linked:
            return []
        old, new = self._context.made(before), self._context.made(after)
        at = Difference(before.index, "arguments_changed", self._context.counts(old, new))
        at = replace(at, candidate_step=after.index, tool=after.name, before=old, after=new)
        return retyped(before.stored_arguments, after.stored_arguments, old.arguments, at)

    def _outcomes(
        self, before: ToolStep | ValueStep, after: ToolStep | ValueStep
    ) -> list[Difference]:
        """The same call, really made in both runs, may have turned out differently."""
        context = self._context
        if context.linked and after.source == "log":
            return []
        old, new = context.made(before), context.made(after)
        at = Difference(
            before.index,
            "output_changed",
            context.exact,
            candidate_step=after.index,
            tool=after.name,
        )
        interrupted = self._alignment.halted and after.status not in ("ok", "failed")
        unknown = new.missed or interrupted or "too_large" in (before.status, after.status)
        if old.changes_world != new.changes_world and not interrupted:
            at = replace(at, before=old, after=new, detail="It took effect in only one run.")
        elif unknown:
            return []
        if before.status != "ok" or after.status != "ok":
            ends = _outcome(before), _outcome(after)
            if before.status == after.status and not context.changed_fields(*ends):
                return []
            return [replace(at, recorded=ends[0], candidate=ends[1])]
        lost = [*before.stored_result.lost, *after.stored_result.lost]
        # A result is no decision, so one field is enough to show that it differs.
        fields = context.changed_fields(before.result, after.result, lost)[:1]
        if not fields and at.before:
            return [replace(at, recorded=before.result, candidate=after.result)]
        return [replace(at, path=path, recorded=a, candidate=b) for path, a, b in fields]

    def _models(
        self, before: ModelStep | None, after: ModelStep | None, index: int, final: bool
    ) -> Iterator[Difference]:
        exact = self._context.exact
        if before and after:
            if not _same_answer(before, after, self._context.linked):
                yield from self._replies(before, after, final)
        elif before:
            yield Difference(index, "model_call_removed", exact, recorded=_gist(before))
            yield from self._decisions(before, None, index)
        elif after and (after.status in ("ok", "missed") or not self._alignment.halted):
            yield Difference(
                index,
                "model_call_added",
                exact,
                candidate=_gist(after),
                candidate_step=after.index,
                detail=_why_missed(after),
            )
            yield from self._decisions(None, after, index)

    def _replies(self, before: ModelStep, after: ModelStep, final: bool) -> Iterator[Difference]:
        at = Difference(before.index, "text_changed", False, candidate_step=after.index)
        if before.is_decision and after.is_decision:
            differing = list(unequal_calls(*(self._decided(step) for step in (before, after))))
            if differing:
                yield from self._decisions(before, after, before.index)
            counted = any(self._context.counts(*calls) for calls in differing)
            if not (counted and said_instead_of_called(before.reply, after.reply)):
                final = final and not before.tool_calls
                yield from self._comparer.compare(before.text, after.text, at, final=final)
        elif self._alignment.halted and not after.is_decision:
            return
        elif (before.status, before.is_decision) != (after.status, after.is_decision):
            yield replace(
                at, counts=self._context.exact, recorded=_gist(before), candidate=_gist(after)
            )
            yield from self._decisions(before, after, before.index)

    def _decided(self, step: ModelStep | None) -> list[Action]:
        if step is None or not step.is_decision:
            return []
        if step not in self._decided_at:
            final = step in self._last
            self._decided_at[step] = decided_calls(
                step.reply, step.index, self._context, final=final
            )
        return self._decided_at[step]

    def _decisions(
        self, before: ModelStep | None, after: ModelStep | None, index: int
    ) -> Iterator[Difference]:
        """The calls that were decided differently and that no tool step shows."""
        lone = None if before and after else before or after
        if lone and lone.is_decision and lone.text:
            self._comparer.unread(lone.text)
        if after is not None and self._context.linked and after.source == "log":
            return
        old_calls, new_calls = self._decided(before), self._decided(after)
        for old, new in unequal_calls(old_calls, new_calls):
            found = compare_calls(old, new, index, self._context)
            old_made = old and Origin(old.step, old_calls.index(old)) in self._origins[0]
            new_made = new and Origin(new.step, new_calls.index(new)) in self._origins[1]
            if new_made or (old_made and new is None):
                self._carried_out += found
                if old and not old_made and not self._alignment.halted:
                    yield from compare_calls(old, None, index, self._context)
            elif old_made:
                # The recorded call is weighed as the step that made it.
                yield from (replace(difference, before=None) for difference in found)
            else:
                yield from found

    @cached_property
    def _origins(self) -> tuple[set[Origin], set[Origin]]:
        recorded, candidate = self._alignment.recorded, self._alignment.candidate
        return (
            set(origins(recorded, self._context).values()),
            set(origins(candidate, self._context).values()),
        )

    @cached_property
    def _last(self) -> set[Step | None]:
        return {last_decision(self._alignment.recorded), last_decision(self._alignment.candidate)}


def weigh_effects(
    differences: Sequence[Difference],
    recorded: Iterable[Action],
    candidate: Iterable[Action],
    *,
    halted: bool,
) -> list[Difference]:
    """Makes those findings count that concern a write which only one of the runs has.

    A candidate that was halted may have been about to make the writes that it lacks.
    """
    about_calls = [difference for difference in differences if difference.type != "order_changed"]
    before = _writes([*recorded, *(difference.before for difference in about_calls)])
    after = _writes([*candidate, *(difference.after for difference in about_calls)])
    surplus = Counter(a.key for a in after) - Counter(a.key for a in before)
    lacking = Counter(a.key for a in before) - Counter(a.key for a in after)
    decisive = _blamed((difference.after for difference in about_calls), surplus)
    if not halted:
        decisive |= _blamed((difference.before for difference in about_calls), lacking)
    return [
        replace(difference, counts=True)
        if difference.type != "order_changed" and {difference.before, difference.after} & decisive
        else difference
        for difference in differences
    ]


def last_decision(steps: Sequence[Step]) -> ModelStep | None:
    return next((s for s in reversed(steps) if isinstance(s, ModelStep) and s.is_decision), None)


def _same_answer(before: ModelStep, after: ModelStep, linked: bool) -> bool:
    if linked and after.source == "log":
        return True  # Whichever recorded answer it got, that was not the candidate's decision.
    old, new = before.answer, after.answer
    return bool(old and new and old.status == new.status and old.body == new.body)


def _why_missed(step: Step | None) -> str | None:
    return "\n".join(step.answer.notes) or None if step and step.answer else None


def _outcome(step: ToolStep | ValueStep) -> Json:
    if step.status == "ok":
        return step.result
    return str(step.error) if step.error else step.status


def _gist(step: ModelStep) -> Json:
    """Enough of a model step to recognise it by."""
    gist: dict[str, Json] = {"model": step.model}
    if step.is_decision:
        return gist | {"text": step.text, "tool_calls": [call.name for call in step.tool_calls]}
    return gist | {"status": step.status, "error": step.reply.error}


def _writes(actions: Iterable[Action | None]) -> list[Action]:
    return [action for action in dict.fromkeys(actions) if action and action.changes_world]


def _blamed(actions: Iterable[Action | None], odd: Counter[tuple[str, str]]) -> set[Action]:
    """Of three equal writes where the other run has two, only one is to blame."""
    blamed = set()
    for action in _writes(actions):
        if odd[action.key] > 0:
            odd[action.key] -= 1
            blamed.add(action)
    return blamed
