"""Compares tool calls, whether an agent made them or a model only decided on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Action, Difference
from replay_engine.diffing.headlines import contrast
from replay_engine.diffing.json_diff import ABSENT, Change, has_path, similarity
from replay_engine.jsontext import Json, dumps
from replay_engine.runs.steps import ModelStep, Step, ToolStep
from replay_engine.stored import OPAQUE, Stored


class Origin(NamedTuple):
    """The model step that asked for a tool call, and the call's position in that decision."""

    model_step: int
    position: int


def call_origins(steps: Sequence[Step], context: DiffContext) -> dict[ToolStep, Origin]:
    """Finds the decision behind each tool step, by name and arguments: real runs reuse call ids."""
    asked: list[tuple[Origin, Action]] = []
    found = {}
    latest: dict[tuple[str, str, int | None], int] = {}
    for step in steps:
        if isinstance(step, ModelStep) and step.is_decision:
            # Calls that an agent has not made by its next decision are taken as dropped.
            stale = latest.get(lane := (step.agent, step.branch, step.parent))
            latest[lane] = step.index
            asked = [entry for entry in asked if entry[0].model_step != stale]
            asked[:0] = [
                (Origin(step.index, position), context.decided_call(call, step.index))
                for position, call in enumerate(step.tool_calls)
            ]
        elif isinstance(step, ToolStep) and (named := [e for e in asked if e[1].name == step.name]):
            made = context.step_call(step).arguments
            best = max(named, key=lambda entry: similarity(entry[1].arguments, made))
            asked.remove(best)
            found[step] = best[0]
    return found


def unequal_calls(
    recorded: Sequence[Action], candidate: Sequence[Action]
) -> Iterator[tuple[Action | None, Action | None]]:
    """Pairs the calls in which two decisions differ, ignoring their order."""
    before, after = list(recorded), []
    for new in candidate:
        if same := next((old for old in before if old.key == new.key), None):
            before.remove(same)
        else:
            after.append(new)
    options = [(old, new) for old in before for new in after if old.name == new.name]
    options.sort(key=lambda option: -similarity(option[0].arguments, option[1].arguments))
    for old, new in options:
        if old in before and new in after:
            before.remove(old)
            after.remove(new)
            yield old, new
    yield from zip_longest(before, after)


def compare_calls(
    before: Action | None,
    after: Action | None,
    step: int,
    context: DiffContext,
    note: str | None = None,
) -> list[Difference]:
    """The differences between two calls, either of which may be `None`. `note` joins `detail`."""
    named = before or after
    if named is None:
        return []
    base = Difference(
        step,
        "arguments_changed",
        context.counts(before, after),
        candidate_step=after.step if after else None,
        tool=named.name,
        detail=note,
        before=before,
        after=after,
    )
    if before is None:
        return [replace(base, type="tool_added", candidate=named.arguments)]
    if after is None:
        return [replace(base, type="tool_removed", recorded=named.arguments)]
    if before.name != after.name:
        called = f"{after.name} was called with {_short_json(after.arguments)}."
        detail = f"{called}\n{note}" if note else called
        changed = replace(base, type="tool_changed", detail=detail)
        return [replace(changed, recorded=before.name, candidate=after.name)]
    fields = context.changed_fields(before.arguments, after.arguments, before.lost + after.lost)
    if after.missed and len(fields) > 1:
        # A miss is reported as one divergence, with its other fields in the detail.
        others = [f"Also {_describe(field)}" for field in fields[1:]]
        base = replace(base, detail="\n".join([*others, note] if note else others))
        del fields[1:]
    return [replace(base, path=f.path, recorded=f.recorded, candidate=f.candidate) for f in fields]


def type_change(
    recorded: Stored, candidate: Stored, compared: Json, at: Difference
) -> list[Difference]:
    """Fills in `at` for the first value that changed only its type: `Approve(1)` to `Reject(1)`."""
    for path in {**recorded.types, **candidate.types}:
        old, new = (
            side.types.get(path, "plain").partition(";")[0] for side in (recorded, candidate)
        )
        if old != new and OPAQUE not in old + new and has_path(compared, path):
            at = replace(at, path=path, detail="Only the type differs.")
            return [replace(at, recorded=old, candidate=new)]
    return []


def _describe(field: Change) -> str:
    values = (None if v is ABSENT else dumps(v) for v in (field.recorded, field.candidate))
    return f"{field.path}: {contrast(*values)}"


def _short_json(value: Json, limit: int = 1000) -> str:
    text = dumps(value)
    return text if len(text) <= limit else text[:limit] + "…"
