"""Compares what lies around a run's calls: what its tools acted on, and what it saved."""

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from replay_engine.diffing.align import Alignment
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Difference, UnjudgedReason
from replay_engine.diffing.headlines import dotted
from replay_engine.diffing.json_diff import ABSENT, Change, is_within, without_ignored
from replay_engine.diffing.untested import edited_tools
from replay_engine.jsontext import UUID_PATTERN, Json, pointer
from replay_engine.runs.details import ActedOn
from replay_engine.runs.steps import ModelStep, ToolStep
from replay_engine.stored import ABRIDGED

_ID = re.compile(UUID_PATTERN)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:\d\d)?")
_TIMING_KEY = re.compile(r"(elapsed|duration|latency|timestamp|start(ed)?|_at|_ms|_time|/time)\w*$")
_CLOCK_SLACK_S = 300
_SHOWN_SAVES = 3


@dataclass
class SurroundingsDiff:
    """Both runs must have stored these details, so a recording that lacks them is passed over."""

    alignment: Alignment
    context: DiffContext
    reasons: list[UnjudgedReason] = field(default_factory=list)

    def calls(self) -> Iterator[Difference]:
        """The differences between calls whose arguments are equal."""
        old, new = self.context.recorded.typed_details, self.context.candidate.typed_details
        if old.acted_on is None or new.acted_on is None or not self._ran_an_agent:
            return
        for before, after in self.alignment.pairs if old.acted_on or new.acted_on else ():
            if isinstance(before, ToolStep) and isinstance(after, ToolStep):
                if self.context.key(before) == self.context.key(after):
                    sides = old.acted_on_at(before.index), new.acted_on_at(after.index)
                    yield from self._call(before, after, *sides)

    def saves(self) -> Iterator[Difference]:
        """What the recording saved and the candidate did not. Saving more is no loss."""
        context = self.context
        old, new = context.recorded.typed_details.saved, context.candidate.typed_details.saved
        if not old or new is None or not self._ran_an_agent:
            return
        ignore = context.rules.ignore
        sides = (without_ignored({"saved": side}, ignore) for side in (old, new))
        changes = [one for one in context.changed_fields(*sides) if self._is_loss(one)]
        self.reasons += (_too_large(one) for one in changes if self._is_unreadable(one))
        changes = [one for one in changes if not self._is_unreadable(one)]
        at = Difference(context.end, "output_changed", True)
        at = replace(at, detail="A later turn would start from other memory.")
        for path, before, after in changes[:_SHOWN_SAVES]:
            yield replace(at, path=path, recorded=before, candidate=after)

    @property
    def _ran_an_agent(self) -> bool:
        plan = self.context.candidate.plan
        return self.context.is_replay and plan is not None and plan.agent is not None

    def _call(
        self, before: ToolStep, after: ToolStep, old: ActedOn, new: ActedOn
    ) -> Iterator[Difference]:
        context = self.context
        actions = context.step_call(before), context.step_call(after)
        counts = context.counts(*actions) or actions[0].changes_world
        at = Difference(before.index, "arguments_changed", counts, tool=before.name)
        at = replace(at, candidate_step=after.index)
        edited = before.name in self._edited
        if old.function and new.function and old.function != new.function:
            # Two versions of one module may be loaded, so a function must differ in its code too.
            if edited or "." in new.function.partition(":")[2]:
                yield replace(
                    at, type="tool_changed", recorded=old.function, candidate=new.function
                )
                return
        ignore = context.ignored(before.name)
        ignore += tuple(f"attributes.{path}" for path in ignore)
        sides = [without_ignored(side.values, ignore) for side in (old, new)]
        skipped = [*old.unknown, *old.lost, *new.lost]
        skipped += ["/tracked"] if "tracked" in old.values and self._races(before) else []
        old_leaves, new_leaves = map(_leaves, sides)
        for path in (*old.lost, *new.lost):
            if any(is_within(path, kept) for kept in (*old_leaves, *new_leaves)):
                self._unstored(before, path)
        for path in old_leaves | new_leaves:
            one, other = old_leaves.get(path, ABSENT), new_leaves.get(path, ABSENT)
            if any(is_within(path, part) for part in skipped) or _is_same(one, other):
                continue
            # An edited tool names other fields, and only the fields that it names are stored.
            if ABSENT in (one, other) and (edited or self._only_one_tracks(path, *sides)):
                continue
            for change in context.changed_fields(one, other)[:1]:
                change = change._replace(path=path + change.path)
                if path.startswith("/attributes") and self._was_rebuilt(before):
                    self._unstored(before, path)
                elif self._is_unreadable(change):
                    self.reasons.append(_too_large(change))
                elif not self._is_chance(change):
                    yield replace(at, path=change.path, recorded=change[1], candidate=change[2])

    def _unstored(self, step: ToolStep, path: str) -> None:
        why = f"{path} of the arguments of step {step.index}"
        self.reasons.append(UnjudgedReason("a value could not be stored", why))

    @cached_property
    def _edited(self) -> set[str]:
        return edited_tools(self.context.recorded, self.context.candidate)

    @staticmethod
    def _only_one_tracks(path: str, old: Json, new: Json) -> bool:
        kind, name = [*path.split("/"), ""][1:3]
        return kind == "tracked" and (name in old.get(kind, {})) != (name in new.get(kind, {}))

    def _races(self, step: ToolStep) -> bool:
        """Whether a parallel tool changed tracked state, so that what this one saw was chance."""
        return any(
            other.answer and other.answer.state and other is not step
            for other in self.alignment.recorded
            if not other.precedes(step) and not step.precedes(other)
        )

    def _was_rebuilt(self, step: ToolStep) -> bool:
        """Whether an argument's class is one that a replay rebuilds, without hidden attributes."""
        run = self.context.recorded
        given = [run.stored_input.types, *(s.answer.types for s in run.steps if s.answer)]
        rebuilt = {tag.partition(";")[0] for types in given for tag in types.values()}
        own = {tag.partition(";")[0] for tag in step.call.types.values() if ":" in tag}
        return bool(own & rebuilt)

    def _is_loss(self, change: Change) -> bool:
        path, before, after = change
        if before is ABSENT or self._is_chance(change):
            return False
        if path.endswith("/length") and isinstance(before, int) and isinstance(after, int):
            return after < before or self.context.exact
        # A real model words its answers anew, and a new prompt may be saved with them.
        reworded = isinstance(before, str) and isinstance(after, str) and bool(after)
        return not (reworded and self.context.options.mode != "offline")

    @staticmethod
    def _is_unreadable(change: Change) -> bool:
        """Whether only digests differ. The cause may be a secret, an id or an ignored field."""
        return all(isinstance(side, str) and side.startswith(ABRIDGED) for side in change[1:])

    def _is_chance(self, change: Change) -> bool:
        """Whether two values differ as they do in any two runs: a fresh id, or a clock reading."""
        path, before, after = change
        if isinstance(before, float) and isinstance(after, float) and _TIMING_KEY.search(path):
            return True
        if self._is_now(before) and self._is_now(after):
            return True
        if not isinstance(before, str) or not isinstance(after, str):
            return False
        fresh = not any(one in self._given for one in _ID.findall(before))
        return fresh and _ID.sub("", before) == _ID.sub("", after)

    def _is_now(self, value: Json) -> bool:
        if isinstance(value, str) and _TIME.fullmatch(value):
            with suppress(ValueError):
                value = dt.datetime.fromisoformat(value).timestamp()
        events = self.context.recorded.events
        start, end = (event.timestamp_us / 1e6 for event in (events[0], events[-1]))
        # A time with no zone may be off by whole quarters of an hour.
        return isinstance(value, int | float) and any(
            start - _CLOCK_SLACK_S < value + 900 * zone < end + _CLOCK_SLACK_S
            for zone in range(-56, 57)
        )

    @cached_property
    def _given(self) -> str:
        """All that the recorded agent was told. An id that occurs in it was not drawn by chance."""
        run = self.context.recorded
        texts = [run.started.payload if run.started else ""]
        for step in run.steps:
            if step.answer:
                texts.append(
                    str(step.reply) if isinstance(step, ModelStep) else step.answer.payload
                )
        return "".join(filter(None, texts))


def _too_large(change: Change) -> UnjudgedReason:
    why = f"{dotted(change.path)} differs, and only its digest is stored. If it may, ignore it"
    return UnjudgedReason("too large", why)


def _is_same(one: Json, other: Json) -> bool:
    return type(one) is type(other) and one == other


def _leaves(value: Json, path: str = "") -> dict[str, Json]:
    """The members of nested objects, by JSON Pointer."""
    if not isinstance(value, dict):
        return {path: value}
    nested = (_leaves(member, pointer(path, key)) for key, member in value.items())
    return {at: leaf for members in nested for at, leaf in members.items()}
