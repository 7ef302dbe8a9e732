"""Compares model requests. Each repeats the whole chat, so a change is listed only once."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from itertools import groupby, islice
from typing import NamedTuple

from replay_engine import providers
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import MAX_FIELDS, Difference
from replay_engine.diffing.json_diff import ABSENT, Change, json_diff
from replay_engine.diffing.text import changed_lines
from replay_engine.jsontext import Json, dumps
from replay_engine.providers.neutral import Prompt, ToolCall
from replay_engine.rules import Rules
from replay_engine.runs.steps import ModelStep

_INSTRUCTING = ("system", "developer")


class _Edit(NamedTuple):
    """Where two bodies differ, which spares parsing the next two if they differ just so."""

    heads: tuple[bytes, bytes]
    tails: tuple[bytes, bytes]

    @classmethod
    def between(cls, old: bytes, new: bytes) -> "_Edit":
        sizes = range(1, min(len(old), len(new)) + 1)
        start = bisect(sizes, False, key=lambda size: old[:size] != new[:size])
        end = bisect(sizes, False, key=lambda size: old[-size:] != new[-size:])
        return cls((old[: len(old) - end], new[: len(new) - end]), (old[start:], new[start:]))

    def explains(self, old: bytes, new: bytes) -> bool:
        (old_head, new_head), (old_tail, new_tail) = self
        if old.startswith(old_head) and new == new_head + old[len(old_head) :]:
            return True
        return old.endswith(old_tail) and new == old[: len(old) - len(old_tail)] + new_tail


class RequestDiff:
    """Is shown a run's pairs of model steps, in order."""

    def __init__(self, context: DiffContext) -> None:
        self._context = context
        self._listed: set[object] = set()
        self._last_edit: _Edit | None = None
        self._calls_reordered = False
        self.differences: list[Difference] = []
        self.changes: dict[str, None] = {}
        """What the candidate changed, in words."""
        self.unseen: int | None = None
        """The first step whose changed request was answered as if it had not changed."""

    def add(self, recorded: ModelStep, candidate: ModelStep, *, off_track: bool) -> None:
        """`off_track` says that the runs differed earlier, and so their histories must too."""
        moved = _route(recorded, candidate)
        if moved or recorded.call.digest != candidate.call.digest:
            self._compare(recorded, candidate, moved, off_track)
        if candidate.source != "log":
            self._calls_reordered |= _reordered(recorded, candidate)

    def _compare(
        self, recorded: ModelStep, candidate: ModelStep, moved: list[Change], off_track: bool
    ) -> None:
        rules = self._context.rules
        sampled = self._context.options.mode == "stepwise" and candidate.provider != "embeddings"
        shown = candidate.source != "log" or sampled
        if self.differences and (shown or self.unseen):
            bodies = recorded.body, candidate.body
            if self._last_edit and self._last_edit.explains(*bodies) and not moved:
                return
            self._last_edit = _Edit.between(*bodies)
        old, new = whole_old, whole_new = _bodies(recorded, candidate)
        if not shown and self.unseen is None and (moved or any(json_diff(old, new, rules))):
            self.unseen = recorded.index
        if off_track:
            old, new = _without_history(old), _without_history(new)
        elif self._calls_reordered and isinstance(old, dict) and isinstance(new, dict):
            old = _without_history(old) | {"history": _history(recorded.prompt)}
            new = _without_history(new) | {"history": _history(candidate.prompt)}
        fields = [*moved, *islice(json_diff(old, new, rules), MAX_FIELDS)]
        counts = self._context.exact and self._context.options.mode == "offline"
        known = len(self.differences)
        for path, before, after in fields:
            are_texts = isinstance(before, str) and isinstance(after, str)
            detail = changed_lines(before, after) if are_texts else None
            identity = detail or repr((path.rpartition("/")[2], before, after))
            if identity in self._listed:
                continue
            self._listed.add(identity)
            self.differences.append(
                Difference(
                    recorded.index,
                    "request_changed",
                    counts,
                    before,
                    after,
                    candidate.index,
                    path or None,
                    detail=detail,
                )
            )
        if len(self.differences) > known:
            if recorded.provider == candidate.provider:
                prompts = _with_rest(recorded, whole_old), _with_rest(candidate, whole_new)
            else:
                prompts = recorded.prompt, candidate.prompt
            self.changes |= dict.fromkeys(_described(*prompts, self._context))


def _route(recorded: ModelStep, candidate: ModelStep) -> list[Change]:
    if recorded.url == candidate.url or not recorded.url or not candidate.url:
        return []
    # What comes before the route is the base URL, which is the host's business.
    old, new = (providers.route(step.provider, step.url) for step in (recorded, candidate))
    return [Change("", old, new)] if old != new else []


def _bodies(recorded: ModelStep, candidate: ModelStep) -> tuple[Json, Json]:
    if recorded.provider != candidate.provider:
        return _neutral(recorded.prompt), _neutral(candidate.prompt)
    return (
        providers.comparable(recorded.provider, recorded.request),
        providers.comparable(candidate.provider, candidate.request),
    )


def _reordered(recorded: ModelStep, candidate: ModelStep) -> bool:
    """Whether two answers list the same parallel calls in another order."""
    old, new = _calls(recorded.reply.tool_calls), _calls(candidate.reply.tool_calls)
    return old != new and sorted(old) == sorted(new)


def _calls(calls: Iterable[ToolCall]) -> list[str]:
    return [f"{call.name}({Rules().key(call.arguments)})" for call in calls]


def _history(prompt: Prompt) -> Json:
    """The conversation in the neutral form, with parallel calls and results in a fixed order."""
    history = []
    for are_results, stretch in groupby(prompt.messages, lambda message: message.role == "tool"):
        messages = sorted(stretch, key=lambda message: message.text if are_results else "")
        history += [
            {
                "role": message.role,
                "text": message.text,
                "tool_calls": sorted(_calls(message.tool_calls)),
                "attachments": list(message.attachments),
            }
            for message in messages
        ]
    return history


def _neutral(prompt: Prompt) -> Json:
    return {
        "model": prompt.model,
        "system": prompt.system,
        "messages": _history(prompt),
        "tools": [asdict(tool) for tool in prompt.tools],
        "parameters": dict(prompt.parameters),
    }


def _without_history(body: Json) -> Json:
    """The request with only those messages that instruct the model."""
    if not isinstance(body, dict):
        return body
    kept = {
        key: [item for item in items if isinstance(item, dict) and item.get("role") in _INSTRUCTING]
        for key in providers.CONVERSATION
        if isinstance(items := body.get(key), list)
    }
    return body | kept


def _with_rest(step: ModelStep, body: Json) -> Prompt:
    prompt, rest = step.prompt, providers.other_settings(step.provider, body)
    return replace(prompt, parameters={**rest, **prompt.parameters})


def _described(recorded: Prompt, candidate: Prompt, context: DiffContext) -> Iterator[str]:
    if recorded.model != candidate.model:
        yield f"model: {recorded.model} → {candidate.model}"
    for name, old, new in _unequal(recorded.parameters, candidate.parameters, context):
        yield f"parameter {name}: {_setting(old)} → {_setting(new)}"
    old_prompt, new_prompt = (context.rules.masked(p.system) for p in (recorded, candidate))
    if old_prompt != new_prompt:
        yield f"system prompt:\n{changed_lines(old_prompt, new_prompt)}"
    before, after = ({t.name: asdict(t) for t in p.tools} for p in (recorded, candidate))
    for name, old, new in _unequal(before, after, context):
        if old is ABSENT or new is ABSENT:
            yield f"tool definition {name}: {'added' if old is ABSENT else 'removed'}"
        else:
            parts = [part for part, _, _ in _unequal(old, new, context)]
            yield f"tool definition {name}: {' and '.join(parts)} changed"


def _unequal(
    recorded: Mapping[str, Json], candidate: Mapping[str, Json], context: DiffContext
) -> Iterator[tuple[str, Json, Json]]:
    for name in {**recorded, **candidate}:
        old, new = recorded.get(name, ABSENT), candidate.get(name, ABSENT)
        if any(json_diff(old, new, context.rules)):
            yield name, old, new


def _setting(value: Json) -> str:
    return "(unset)" if value is ABSENT else f"{dumps(value):.200}"
