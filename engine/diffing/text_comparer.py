"""Compares what was said: by its fields, by its numbers and identifiers, or by a judge."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from replay_engine.diffing.calls import changed_fields
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Difference, UnjudgedReason
from replay_engine.diffing.json_diff import without
from replay_engine.diffing.text import (
    changed_lines,
    differing_facts,
    structured,
)
from replay_engine.jsontext import Json

Judge: TypeAlias = Callable[[str, str], bool]
"""Given the recorded text and the candidate's, says whether they mean the same."""


class TextComparer:
    """Reads the texts of one attempt. The judge sees each pair of texts once."""

    def __init__(self, context: DiffContext, judge: Judge | None) -> None:
        self._context = context
        self._judge = judge if context.level == "decisions" else None
        self._rulings: dict[tuple[str, str], bool | None] = {}
        self.unchecked: set[tuple[str, str]] = set()
        self.judge_failure: UnjudgedReason | None = None

    def compare(
        self, recorded: str, candidate: str, at: Difference, *, final: bool, tested: bool = True
    ) -> list[Difference]:
        """Fills in `at`. A control's texts are not `tested`: that nobody read them is no gap."""
        context = self._context
        if recorded == candidate:
            return []
        old, new = context.rules.masked(recorded), context.rules.masked(candidate)
        if old == new:
            return []
        fields = structured(recorded), structured(candidate)
        if None not in fields:
            return self.compare_structured(*fields, at)
        difference = replace(
            at,
            counts=context.exact,
            recorded=recorded,
            candidate=candidate,
            detail=changed_lines(recorded, candidate),
        )
        if context.exact:
            return [difference]
        if context.level == "decisions" and (why := _plain_difference(old, new, fields, final)):
            return [replace(difference, counts=True, detail=f"{why}\n{difference.detail}")]
        same = self._ruling(old, new)
        if same is None:
            if tested:
                self.unchecked.add((old, new))
            return [difference]
        return [replace(difference, counts=not same, model_judged=True)]

    def compare_structured(
        self, recorded: Json, candidate: Json, at: Difference, lost: tuple[str, ...] = ()
    ) -> list[Difference]:
        context = self._context
        old, new = without(recorded, context.rules.ignore), without(candidate, context.rules.ignore)
        counts = context.level != "effects"
        return [
            replace(at, counts=counts, path=path, recorded=before, candidate=after)
            for path, before, after in changed_fields(old, new, lost, context)
        ]

    def unread(self, text: str) -> None:
        """Notes a text that only one run has, so that there is nothing to read it against."""
        if not self._context.exact:
            self.unchecked.add((text, ""))

    def _ruling(self, recorded: str, candidate: str) -> bool | None:
        if self._judge is None or self.judge_failure:
            return self._rulings.get((recorded, candidate))
        if (recorded, candidate) not in self._rulings:
            self._rulings[recorded, candidate] = self._ask(self._judge, recorded, candidate)
        return self._rulings[recorded, candidate]

    def _ask(self, judge: Judge, recorded: str, candidate: str) -> bool | None:
        try:
            same: object = judge(recorded, candidate)
        except Exception as error:
            self.judge_failure = UnjudgedReason(
                "the judge failed", f"{type(error).__name__}: {error}"
            )
            return None
        if same not in (True, False):
            # "no" and "different" are true to Python, and would pass every text.
            self.judge_failure = UnjudgedReason(
                "the judge failed", f"it returned {same!r:.80}, not True or False"
            )
            return None
        return bool(same)


def _plain_difference(
    recorded: str, candidate: str, fields: tuple[Json, Json], final: bool
) -> str | None:
    """A difference that it takes no judge to see."""
    if fields != (None, None):
        return "Only one of the answers is structured."
    if final and any(facts := differing_facts(recorded, candidate)):
        gone, come = (", ".join(side[:10]) or "(none)" for side in facts)
        return f"Numbers and identifiers: {gone} → {come}"
    return None
