"""Pairs each step of a candidate's run with the recorded step that it corresponds to.

`align_runs` applies the passes of `Pairing` in order, from the surest evidence to the weakest.
"""

from bisect import bisect, bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple, TypeAlias

from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.json_diff import similarity
from replay_engine.diffing.text import shared_start
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step

_Key: TypeAlias = Callable[[Step], Hashable]

_MAX_SCORED_PAIRS = 10_000


class Pair(NamedTuple):
    """A recorded step and the candidate's. A step that only one run has is paired with `None`."""

    recorded: Step | None
    candidate: Step | None


@dataclass(frozen=True, slots=True)
class Alignment:
    """The steps of two runs that are compared, and how they pair up."""

    recorded: Sequence[Step]
    candidate: Sequence[Step]
    rows: Sequence[Pair]
    """In the recording's order, with each added step before the step that follows it."""
    halted: bool
    """Whether the candidate was stopped, or raised an error that the recording did not."""
    unreached: frozenset[Step]
    """The recorded steps that a halted candidate never got to. They do not count as removed."""

    @property
    def pairs(self) -> list[tuple[Step, Step]]:
        return [(before, after) for before, after in self.rows if before and after]

    @property
    def model_pairs(self) -> list[tuple[ModelStep, ModelStep]]:
        return [(a, b) for a, b in self.rows if a and b and a.kind == "model" and b.kind == "model"]


def align(recorded: Run, candidate: Run) -> list[Pair]:
    """The steps that `diff_runs` compares, paired as it pairs them."""
    return list(align_runs(DiffContext(recorded, candidate)).rows)


def align_runs(context: DiffContext) -> Alignment:
    recorded, candidate = context.recorded, context.candidate
    before, after = _compared_steps(context)
    stopped_at = _first_miss(candidate, after)
    if stopped_at:
        # Later calls missed only because the first miss had stopped the attempt.
        after = [step for step in after if step.status != "missed" or step is stopped_at]
    errors = [run.error and run.error.type for run in (recorded, candidate)]
    new_error = candidate.status == "failed" and (recorded.status == "ok" or errors[0] != errors[1])
    pairing = Pairing(before, after, context, halted=candidate.stop is not None or new_error)
    if context.is_replay:
        pairing.by_replay(guesses=False)
        pairing.unpair_repeats()
    if len(pairing.partner) < len(after):
        pairing.by_content()
        if context.is_replay:
            pairing.by_replay(guesses=True)
        pairing.models_by_position()
        pairing.calls_by_similarity(skip=stopped_at)
        if stopped_at and not isinstance(stopped_at, ModelStep):
            pairing.pair_miss(stopped_at)
    unreached = frozenset(pairing.pending(skip=stopped_at) if pairing.halted else ())
    return Alignment(before, after, list(pairing.rows()), pairing.halted, unreached)


def _compared_steps(context: DiffContext) -> tuple[list[Step], list[Step]]:
    """Each run's steps, without retried model calls and the inside of tools that did not run."""
    recorded, candidate = context.recorded, context.candidate
    if context.is_replay:
        # The candidate's declarations decide which tools ran, and they may have changed.
        entered = {step.parent for step in candidate.steps}
        ran = {
            step.answered_by: step.source == "executed" or step.index in entered
            for step in candidate.steps
            if step.kind == "tool"
        }
        before = recorded.reachable_steps(lambda step: ran.get(step.index, step.call.live))
        after = candidate.reachable_steps(lambda step: not step.substituted)
    elif recorded.baseline_id or candidate.baseline_id:
        before, after = recorded.exposed_steps, candidate.exposed_steps
    else:
        before, after = recorded.steps, candidate.steps
    return _without_retries(before), _without_retries(after)


def _without_retries(steps: list[Step]) -> list[Step]:
    return [step for step in steps if not (isinstance(step, ModelStep) and step.retried)]


def _first_miss(candidate: Run, steps: list[Step]) -> Step | None:
    if candidate.stop is None or candidate.stop.kind != "miss":
        return None
    return next((s for s in steps if s.status == "missed" and not s.substituted), None)


@dataclass
class Pairing:
    """Pairs the steps of two runs in passes. Each pass looks only at steps that are still unpaired.

    An anchor is a pair that is in the same order in both runs, and a gap lies between two anchors.
    """

    before: list[Step]
    after: list[Step]
    context: DiffContext
    halted: bool
    partner: dict[Step, Step] = field(default_factory=dict)
    """The recorded step of each paired step of the candidate."""
    taken: set[Step] = field(default_factory=set)

    def by_replay(self, *, guesses: bool) -> None:
        """Pairs steps as the replay matched them. Those with a changed request need `guesses`."""
        by_index: dict[int | None, Step] = {step.index: step for step in self.before}
        for step in self.after:
            match = by_index.get(step.answered_by)
            if not match or match.kind != step.kind or match in self.taken or step in self.partner:
                continue
            if guesses or step.call.digest == match.call.digest:
                self._pair(match, step)

    def unpair_repeats(self) -> None:
        """Unpairs calls that occur more than once, unless the candidate repeated the recording.

        A replay answers equal calls in turn. If the first of them is dropped, or one is inserted
        before them, its matching would make all the others seem to have moved.
        """
        latest: dict[str, int] = {}
        unchanged = len(self.partner) == len(self.before) == len(self.after)
        for step, match in self.partner.items():
            unchanged &= latest.get(step.branch, 0) < match.index
            latest[step.branch] = match.index
        if unchanged:
            return
        before, after = (
            {step: self._content(step) for step in side if step.kind != "model"}
            for side in (self.before, self.after)
        )
        times = Counter(before.values()) | Counter(after.values())
        for step, content in after.items():
            if times[content] > 1 and step in self.partner:
                self.taken.remove(self.partner.pop(step))

    def by_content(self) -> None:
        """Pairs equal calls: in sequence first, and then those that have moved."""
        for before, after in self._gaps():
            self._in_sequence(before, after, lambda step: (step.branch, self._content(step)))
        self._in_order(*self._unpaired(), lambda step: (step.branch, self._content(step)))
        self._in_order(*self._unpaired(), self._content)
        # Equal calls are interchangeable, so pair them in order and report no reordering.
        equal: dict[Hashable, list[Step]] = defaultdict(list)
        for step in self.after:
            if step.kind != "model" and (match := self.partner.get(step)):
                equal[step.branch, match.branch, self._content(match)].append(step)
        for steps in equal.values():
            matches = sorted((self.partner[step] for step in steps), key=lambda step: step.index)
            self.partner.update(zip(steps, matches, strict=True))

    def models_by_position(self) -> None:
        """Pairs model calls whose requests differ: by the tools that they chose, then in order."""
        for before, after in self._gaps(kind="model"):
            self._in_sequence(before, after, lambda step: (_lane(step), _shape(step)))
        for before, after in self._gaps(kind="model"):
            self._in_order(before, after, _lane)
        # Parallel branches interleave by chance, so their steps need not share a gap.
        before, after = ([s for s in side if s.branch] for side in self._unpaired("model"))
        self._in_order(before, after, _lane)
        for before, after in self._gaps(kind="model"):
            self._in_order(before, after, lambda step: None)

    def calls_by_similarity(self, skip: Step | None) -> None:
        """Pairs calls of one tool with changed arguments, then a tool with the one it replaced."""
        for before, after in self._turns():
            self._by_name(before, [step for step in after if step is not skip])
        for kind in ("tool", "value"):
            for before, after in self._gaps(kind):
                self._by_name(before, [step for step in after if step is not skip])
        for before, after in self._gaps("tool"):
            self._in_order(before, [step for step in after if step is not skip], _lane)

    def pair_miss(self, missed: Step) -> None:
        """Pairs the call that stopped the attempt with a related recorded call that was due next.

        No later step shows whether the call was added or replaced another. It is left as an
        addition unless its name, its arguments or the model's decision point to a replacement.
        """
        previous = next((step for step in reversed(self.after) if step.precedes(missed)), None)
        called_twice = previous and self._content(previous) == self._content(missed)
        if missed in self.partner or called_twice:
            return
        pending = self.pending(skip=missed)
        models = [step for step in pending if step.kind == "model"]
        calls = [step for step in pending if step.kind == missed.kind]
        due = [step for step in calls if not any(model.precedes(step) for model in models)]
        related = [
            step
            for step in due
            if step.name == missed.name
            and (self._similarity(step, missed) or not any(other.precedes(step) for other in due))
        ]
        if not related and missed.kind == "tool":
            dropped = self._replaced_tools(missed)
            related = [s for s in due if s.name in dropped or self._same_arguments(s, missed)]
        if related:
            same_branch = [step for step in related if step.branch == missed.branch]
            best = max(same_branch or related, key=lambda step: self._similarity(step, missed))
            self._pair(best, missed)

    def pending(self, skip: Step | None) -> list[Step]:
        """The unpaired recorded steps that the candidate had not yet gone past."""
        passed = [match for match, step in reversed(self._anchors()) if step is not skip]
        last = passed[0].index if passed else 0
        return [
            step
            for step in self._unpaired()[0]
            if step.index > last or not any(step.precedes(later) for later in passed)
        ]

    def rows(self) -> Iterator[Pair]:
        partner_of = {match: step for step, match in self.partner.items()}
        added: dict[Step | None, list[Step]] = defaultdict(list)
        anchors = dict(self._anchors())
        previous = None
        for step in self.after:
            if step not in self.partner:
                added[previous].append(step)
            elif self.partner[step] in anchors:
                previous = self.partner[step]
        yield from (Pair(None, step) for step in added[None])
        for match in self.before:
            yield Pair(match, partner_of.get(match))
            if match in added:
                yield from (Pair(None, step) for step in added[match])

    def _pair(self, recorded: Step, candidate: Step) -> None:
        self.partner[candidate] = recorded
        self.taken.add(recorded)

    def _unpaired(self, kind: str | None = None) -> tuple[list[Step], list[Step]]:
        return (
            [s for s in self.before if s not in self.taken and kind in (None, s.kind)],
            [s for s in self.after if s not in self.partner and kind in (None, s.kind)],
        )

    def _anchors(self) -> list[tuple[Step, Step]]:
        """The longest series of pairs that are in the same order in both runs."""
        pairs = [(self.partner[step], step) for step in self.after if step in self.partner]
        return [pairs[at] for at in longest_rising([match.index for match, _ in pairs])]

    def _gaps(self, kind: str | None = None) -> Iterator[tuple[list[Step], list[Step]]]:
        """The unpaired steps of both runs that lie between the same two anchors."""
        before, after = self._unpaired(kind)
        if not before or not after:
            return
        anchors = self._anchors()
        recorded = _by_gap(before, [match.index for match, _ in anchors])
        for gap, steps in _by_gap(after, [step.index for _, step in anchors]).items():
            open_ended = self.halted and gap == len(anchors)
            yield recorded[gap][: len(steps) if open_ended else None], steps

    def _turns(self) -> Iterator[tuple[list[Step], list[Step]]]:
        """The unpaired tool calls that follow the same model call, in whatever order."""
        recorded, candidate = _by_turn(self.before), _by_turn(self.after)
        for model, steps in candidate.items():
            if model is None or model in self.partner:
                calls = recorded[self.partner[model] if model else None]
                yield (
                    [step for step in calls if step not in self.taken],
                    [step for step in steps if step not in self.partner],
                )

    def _in_sequence(self, before: list[Step], after: list[Step], key: _Key) -> None:
        keys, other_keys = [key(step) for step in before], [key(step) for step in after]
        shared = shared_start(keys, other_keys)
        for offset in range(shared):
            self._pair(before[offset], after[offset])
        matcher = SequenceMatcher(None, keys[shared:], other_keys[shared:], autojunk=False)
        for start, other_start, size in matcher.get_matching_blocks():
            for offset in range(shared, shared + size):
                self._pair(before[start + offset], after[other_start + offset])

    def _in_order(self, before: list[Step], after: list[Step], key: _Key) -> None:
        queues: dict[Hashable, deque[Step]] = defaultdict(deque)
        for step in before:
            queues[key(step)].append(step)
        for step in after:
            if queue := queues.get(key(step)):
                self._pair(queue.popleft(), step)

    def _by_name(self, before: list[Step], after: list[Step]) -> None:
        if len(before) * len(after) > _MAX_SCORED_PAIRS:
            self._in_order(before, after, lambda step: step.name)
            return
        options = [(old, new) for old in before for new in after if old.name == new.name]
        for old, new in sorted(options, key=lambda option: -self._similarity(*option)):
            if old not in self.taken and new not in self.partner:
                self._pair(old, new)

    def _content(self, step: Step) -> Hashable:
        if isinstance(step, ModelStep):
            return step.call.digest
        return step.kind, self.context.key(step)

    def _similarity(self, recorded: Step, candidate: Step) -> int:
        if isinstance(recorded, ModelStep) or isinstance(candidate, ModelStep):
            return 0
        old, new = self.context.step_call(recorded), self.context.step_call(candidate)
        return similarity(old.arguments, new.arguments)

    def _same_arguments(self, recorded: Step, candidate: Step) -> bool:
        if isinstance(recorded, ModelStep) or isinstance(candidate, ModelStep):
            return False
        old, new = self.context.step_call(recorded), self.context.step_call(candidate)
        return bool(new.arguments) and old.key[1] == new.key[1]

    def _replaced_tools(self, missed: Step) -> set[str]:
        """The tools that the recorded decision called, where the candidate's chose `missed`."""
        for model in reversed(self.after):
            if isinstance(model, ModelStep) and model.precedes(missed):
                chosen = {call.name for call in model.tool_calls}
                match = self.partner.get(model)
                if isinstance(match, ModelStep) and missed.name in chosen:
                    return {call.name for call in match.tool_calls} - chosen
                break
        return set()


def _lane(step: Step) -> Hashable:
    return step.agent, step.branch, step.parent is None


def _shape(step: Step) -> Hashable:
    if not isinstance(step, ModelStep):
        return None
    return step.is_decision, tuple(sorted(call.name for call in step.tool_calls))


def _by_gap(steps: list[Step], bounds: list[int]) -> dict[int, list[Step]]:
    """Groups steps by how many of the ascending `bounds` lie at or below their index."""
    gaps: dict[int, list[Step]] = defaultdict(list)
    for step in steps:
        gaps[bisect(bounds, step.index)].append(step)
    return gaps


def _by_turn(steps: list[Step]) -> dict[Step | None, list[Step]]:
    turns: dict[Step | None, list[Step]] = defaultdict(list)
    model = None
    for step in steps:
        if step.kind == "model":
            model = step
        elif step.kind == "tool":
            turns[model].append(step)
    return turns


def longest_rising(numbers: Sequence[int]) -> list[int]:
    """The positions of a longest increasing subsequence."""
    ends: list[int] = []
    previous = []
    for position, number in enumerate(numbers):
        if not ends or number > numbers[ends[-1]]:
            length = len(ends)
        else:
            length = bisect_left(ends, number, key=numbers.__getitem__)
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [position]
    kept = []
    position = ends[-1] if ends else -1
    while position >= 0:
        kept.append(position)
        position = previous[position]
    return kept[::-1]
