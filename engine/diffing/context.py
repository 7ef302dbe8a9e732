"""The settings of one comparison, and each call of the two runs in the form that is compared."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from replay_engine.choices import Compare
from replay_engine.diffing.differences import MAX_FIELDS, Action
from replay_engine.diffing.json_diff import Change, has_path, is_within, json_diff, without_ignored
from replay_engine.jsontext import Json
from replay_engine.options import ReplayOptions
from replay_engine.providers.neutral import Reply, ToolCall
from replay_engine.rules import Rules
from replay_engine.runs.issued import mask_of, provider_ids
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step, ToolStep, ValueStep, took_effect
from replay_engine.schemas import Effect
from replay_engine.stored import Stored


class DiffContext:
    """The two runs, the comparison level, the `ignore` and `mask` rules, and the tools declared."""

    def __init__(
        self,
        recorded: Run,
        candidate: Run,
        compare: Compare | None = None,
        options: ReplayOptions | None = None,
    ) -> None:
        self.recorded, self.candidate = recorded, candidate
        self.end = recorded.steps[-1].index + 1 if recorded.steps else 1
        """The step number given to differences that come after the recording's last step."""
        self.is_replay = candidate.baseline_id == recorded.id
        """Whether the candidate's run is a replay of this recording, and not just another run."""
        planned = candidate.plan.options if candidate.plan else ReplayOptions()
        default = planned if self.is_replay else ReplayOptions(rules=planned.rules)
        self.options = options or default
        self.level: Compare = compare or self.options.level
        known = (self.options.rules, recorded.rules, candidate.rules)
        self.rules = next((rules for rules in known if rules != Rules()), Rules())
        same_answers = self.is_replay and self.options.mode != "live"
        if pattern := issued_pattern(recorded, candidate, by_providers=not same_answers):
            self.rules = replace(self.rules, mask=(pattern, *self.rules.mask))
        self._effects: dict[str, Effect] = {}
        self._ignore: dict[str, tuple[str, ...]] = {}
        self._actions: dict[Step, Action] = {}
        self._keys: dict[tuple[str, str | None], tuple[str, str]] = {}
        for name, declared in candidate.typed_details.tools.items():
            self._declare(name, declared.effect, declared.ignore)
        for step in (*candidate.steps, *recorded.steps):
            if step.kind != "model":
                self._declare(step.name, step.call.effect, step.call.ignore)

    @property
    def exact(self) -> bool:
        return self.level == "exact"

    def counts(self, *actions: Action | None) -> bool:
        """Whether a difference in these calls counts. At `effects`, `count_effects` decides."""
        if self.level != "decisions":
            return self.exact
        return any(action and action.effect in ("read", "write") for action in actions)

    def step_call(self, step: ToolStep | ValueStep) -> Action:
        if step not in self._actions:
            self._actions[step] = self._step_call(step)
        return self._actions[step]

    def key(self, step: ToolStep | ValueStep) -> tuple[str, str]:
        """A key that is equal for two steps whose calls match under the rules."""
        text = step.name, step.call.payload
        if text not in self._keys:
            self._keys[text] = step.name, self.rules.key(step.arguments, self.ignored(step.name))
        return self._keys[text]

    def decided_call(self, call: ToolCall, step: int, *, final: bool = False) -> Action:
        """A call that a model asked for, made or not. `final` marks the run's last decision."""
        ignore = self.ignored(call.name)
        if final and call.name not in self._ignore:
            # A final call of an unknown tool is structured output, so it is treated as the output.
            ignore += self.rules.ignore
        arguments = without_ignored(call.arguments, ignore)
        effect = self.rules.effect(call.name, self._effects.get(call.name))
        key = (call.name, self.rules.key(arguments))
        return Action(call.name, arguments, key, effect, step, effect == "write", decided=True)

    def decided_calls(self, reply: Reply, step: int, *, final: bool = False) -> list[Action]:
        """All calls of a decision. Those that the provider ran itself come last."""
        calls = (*reply.tool_calls, *reply.provider_calls)
        return [self.decided_call(call, step, final=final) for call in calls]

    def changed_fields(self, old: Json, new: Json, lost: Sequence[str] = ()) -> list[Change]:
        """Up to `MAX_FIELDS` changes, leaving out those under a `lost` path, which is unknown."""
        found = json_diff(old, new, self.rules)
        known = (field for field in found if not any(is_within(field.path, part) for part in lost))
        return list(islice(known, MAX_FIELDS))

    def _step_call(self, step: ToolStep | ValueStep) -> Action:
        arguments = without_ignored(step.arguments, self.ignored(step.name))
        effect, changes_world = None, False
        if isinstance(step, ToolStep):
            effect = self.rules.effect(step.name, step.call.effect or self._effects.get(step.name))
            changes_world = effect == "write" and took_effect(step, self.rules)
        unstored = step.status == "too_large" and step.call.payload is None
        return Action(
            step.name,
            arguments,
            self.key(step),
            effect,
            step.index,
            changes_world,
            ("",) if unstored else lost_parts(step.stored_arguments, arguments),
            missed=step.status == "missed" or step.substituted,
        )

    def ignored(self, tool: str) -> tuple[str, ...]:
        """The paths that code or settings say to ignore in a tool's calls."""
        return self.rules.ignored(tool, self._ignore.get(tool, ()))

    def _declare(self, name: str, effect: Effect | None, ignore: Iterable[str]) -> None:
        if effect and self._effects.get(name) != "write":
            self._effects[name] = effect
        self._ignore[name] = tuple({*self._ignore.get(name, ()), *ignore})


def lost_parts(stored: Stored, compared: Json) -> tuple[str, ...]:
    """The paths that could not be stored, except ignored ones, which `compared` no longer has."""
    return tuple(
        path for path in stored.lost if has_path(compared, path) or not has_path(stored.value, path)
    )


def issued_pattern(*runs: Run, by_providers: bool = False) -> str:
    """A mask for the ids that a framework generated in these runs, and perhaps their providers."""
    issued = {text for run in runs for text in run.typed_details.issued}
    issued.update(*map(provider_ids, runs if by_providers else ()))
    if not issued:
        return ""
    # Only ids that occur are kept: a long run issues thousands, and each slows all masking.
    shown = "".join(map(_texts, runs))
    return mask_of(text for text in issued if text.removesuffix("*") in shown)


def _texts(run: Run) -> str:
    steps = [step for step in run.steps if not isinstance(step, ModelStep)]
    ends = [end for end in (run.ended, *(step.answer for step in steps)) if end]
    calls = [step.call.payload or "" for step in steps]
    return "".join([*calls, *(f"{end.payload}{end.error}" for end in ends)])
