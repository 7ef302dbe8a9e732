"""Finds what a newer public surface has taken away from an older one.

A surface maps the name of each public thing to its properties:

    {"command run --mode": {"default": "offline", "choices": ["live", "offline", "stepwise"]}}

New names and new properties are allowed. A list may grow, and any other value must stay as it is.
The properties in `_LIMITS` restrict the caller, so they may only be relaxed.
"""

import math


def breaking_changes(old, new):
    """Returns a sentence for each change that could break a program written against `old`."""
    changes = []
    for name, before in old.items():
        if name not in new:
            changes.append(f"{name} was removed")
            continue
        after = new[name]
        for key in {**before, **after}:
            check = _LIMITS.get(key, _kept)
            changes += [f"{name}: {text}" for text in check(key, before.get(key), after.get(key))]
    return changes


def _kept(key, before, after):
    if isinstance(before, list):
        return [
            f"{item!r} was removed from its {key}" for item in before if item not in (after or ())
        ]
    if before is None or before == after:
        return []
    return [f"its {key} changed from {before!r} to {after!r}"]


def _required(key, before, after):
    return [f"{name} is now required" for name in after or () if name not in (before or ())]


def _choices(key, before, after):
    if after is None:
        return []
    return [f"it now takes only {after}"] if before is None else _kept(key, before, after)


def _minimum(key, before, after):
    lowest = -math.inf if before is None else before
    return [f"its minimum rose to {after}"] if after is not None and after > lowest else []


def _maximum(key, before, after):
    highest = math.inf if before is None else before
    return [f"its maximum fell to {after}"] if after is not None and after < highest else []


_LIMITS = {"required": _required, "choices": _choices, "minimum": _minimum, "maximum": _maximum}
