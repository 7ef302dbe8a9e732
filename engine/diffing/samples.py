"""Stepwise mode: compares the answers of real models with the decisions that were recorded."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypedDict

from replay_engine.diffing import statistics
from replay_engine.diffing.align import Alignment
from replay_engine.diffing.calls import Origin, call_origins, compare_calls, unequal_calls
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Action, Difference
from replay_engine.diffing.json_diff import ABSENT
from replay_engine.diffing.text import TextComparer
from replay_engine.providers.neutral import Reply
from replay_engine.runs.steps import ModelStep, Sample, took_effect
from replay_engine.schemas.trace import Role


class SampleLabels(TypedDict):
    """One entry of a verdict's `samples`. Samples that decided alike share a label."""

    step: int
    candidate: list[int]
    control: list[int]


def ok_samples(step: ModelStep, role: Role) -> list[Sample]:
    """A step's successful samples from the candidate model or from the control."""
    return [s for s in step.samples if s.event.role == role and s.event.status == "ok"]


def lacks_prompt(step: ModelStep) -> bool:
    """Whether the step was imported from a trace that had the response but not the request."""
    request = step.request
    return isinstance(request, dict) and request.get("messages") == []


@dataclass
class SampleDiff:
    """Collects differences between recorded decisions and their samples. Call `add` for each."""

    alignment: Alignment
    context: DiffContext
    comparer: TextComparer
    differences: list[Difference] = field(default_factory=list)
    labels: list[SampleLabels] = field(default_factory=list)
    """The verdict's `samples`. Filled only with `--repeat`."""

    def add(self, recorded: ModelStep, step: ModelStep, *, final: bool) -> bool:
        """Returns whether there were enough samples to compare the decision."""
        repeat = self.context.options.repeat
        candidate, control = ok_samples(step, "candidate"), ok_samples(step, "control")
        if len(candidate) < (repeat or 1) or len(control) < (repeat or 0):
            return False
        found = [
            self._compare(recorded, sample.reply, step.index, final, sample not in candidate)
            for sample in (*candidate[: repeat or 1], *control[: repeat or 0])
        ]
        if repeat is None:
            self.differences += found[0]
        else:
            self._add_repeated(recorded.index, found, repeat)
        return True

    def _add_repeated(self, step: int, found: list[list[Difference]], repeat: int) -> None:
        """Labels the samples by outcome, and reports the candidate's commonest differing one."""
        outcomes = [self._outcome(differences) for differences in found]
        # Sorted, so that a label does not depend on which side gave the outcome.
        numbers = {outcome: n for n, outcome in enumerate(sorted({"", *outcomes}))}
        labels = [numbers[outcome] for outcome in outcomes]
        candidate, control = labels[:repeat], labels[repeat:]
        self.labels.append({"step": step, "candidate": candidate, "control": control})
        differing = Counter(label for label in candidate if label != statistics.AGREES)
        if not differing:
            self.differences += next(filter(None, found[:repeat]), [])
            return
        consistent = statistics.table(candidate, control).consistent
        count = (
            f"{differing.total()} of {repeat} candidate samples and "
            f"{repeat - control.count(statistics.AGREES)} of {repeat} control samples "
            "differ from the recording."
        )
        for one in found[candidate.index(differing.most_common(1)[0][0])]:
            if one.counts:
                detail = f"{count}\n{one.detail}" if one.detail else count
                one = replace(one, counts=consistent, consistent=consistent, detail=detail)
            self.differences.append(one)

    def _outcome(self, differences: Iterable[Difference]) -> str:
        """A key that is equal for samples that decide alike, and empty if as recorded."""
        parts: list[Hashable] = []
        for one in differences:
            if one.counts:
                # No two samples word a text alike, so only that it differs can be counted.
                prose = one.type == "text_changed" and one.path is None
                value = None if prose or one.candidate is ABSENT else one.candidate
                parts.append((one.type, one.tool, one.path, self.context.rules.key(value)))
        return "".join(sorted(map(repr, parts)))

    def _compare(
        self, recorded: ModelStep, reply: Reply, step: int, final: bool, control: bool
    ) -> list[Difference]:
        if not recorded.reply.complete:
            # The recorded stream was not read to its end, so only that much is compared.
            calls = reply.tool_calls[: len(recorded.tool_calls)]
            reply = replace(reply, text=reply.text[: len(recorded.text)], tool_calls=calls)
        before = self.context.decided_calls(recorded.reply, recorded.index, final=final)
        after = self.context.decided_calls(reply, step, final=final)
        differences = []
        for old, new in unequal_calls(before, after):
            found = compare_calls(old, new, recorded.index, self.context)
            if self.context.level == "effects":
                failed = old and Origin(recorded.index, before.index(old)) in self._failed_calls
                lacks = old is not None and old.changes_world and not failed
                adds = new is not None and new.changes_world and not self._made_later(new, recorded)
                found = [replace(one, counts=lacks or adds) for one in found]
            differences += [replace(one, candidate_step=step) for one in found]
        at = Difference(recorded.index, "text_changed", False, candidate_step=step)
        if ending := self.comparer.compare_endings(recorded.reply, reply, at):
            return ending + differences
        if said_instead_of_called(recorded.reply, reply) and any(f.counts for f in differences):
            return differences
        final = final and not recorded.reply.tool_calls
        return differences + self.comparer.compare(
            recorded.text, reply.text, at, final=final, control=control
        )

    def _made_later(self, write: Action, decision: ModelStep) -> bool:
        """Whether the recording makes the same write later, so the sample only does it sooner."""
        return self._last_asked.get(write.key, 0) > decision.index

    @cached_property
    def _last_asked(self) -> Mapping[tuple[str, str], int]:
        return {
            action.key: step.index
            for step in self.alignment.recorded
            if isinstance(step, ModelStep)
            for action in self.context.decided_calls(step.reply, step.index)
        }

    @cached_property
    def _failed_calls(self) -> set[Origin]:
        traced = call_origins(self.alignment.recorded, self.context)
        return {
            origin for step, origin in traced.items() if not took_effect(step, self.context.rules)
        }


def said_instead_of_called(recorded: Reply, candidate: Reply) -> bool:
    """Whether one reply calls tools and the other does not, which is more than a rewording."""
    return bool(recorded.tool_calls) != bool(candidate.tool_calls)
