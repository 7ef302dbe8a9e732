"""`--compare effects`: only the writes that took effect count, in any order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from replay_engine.diffing.context import Action
from replay_engine.diffing.differences import Difference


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
