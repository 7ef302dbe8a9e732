"""Names the likely cause, and its cure, of a difference in an agent that has not changed."""

import re
from collections.abc import Iterator
from contextlib import suppress

from replay_engine.diffing.comparison import Comparison
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.differences import Difference
from replay_engine.diffing.headlines import dotted
from replay_engine.environment import DUMMY_KEY
from replay_engine.errors import CorruptRunError
from replay_engine.rules import Rules
from replay_engine.runs.run import Run

_MAX_EXAMINED = 20
_TIMING = re.compile(r"(?i)elapsed|duration|latency|time|_at\b|_ms\b|\bts\b|seconds|took")
_FETCH = re.compile(r"GET \S+")

# Users copy these patterns into their settings. Each comes before any pattern that it contains.
_VOLATILE = {
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}": "an id",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*": "a date",
    r"\d{4}-\d\d-\d\d": "a date",
    r"\b\d{1,2}/\d{1,2}/\d{4}\b": "a date",
    r"\b(?:[A-Z][a-z]+day, )?[A-Z][a-z]{2,8} \d{1,2}, \d{4}\b": "a date",
    r"\b\d\d:\d\d:\d\d\b": "a time",
    r" at 0x[0-9a-f]+": "an object's address",
    r"(?:127\.0\.0\.1|localhost):\d+": "a port",
    r"\b[0-9a-f]{12,}\b": "an id",
}

_HISTORY = (
    "The first request has another number of earlier turns than the recorded one. If the chat is "
    "kept in memory, register it with track_state, as docs/recording.md shows, and record again."
)
_SET_ORDER = (
    "The same words or items come in another order, as those of a set do in each process. Sort "
    "them, or set PYTHONHASHSEED to a number when you record."
)
_OTHER_SEED = (
    "The recording had PYTHONHASHSEED={}, which replay_run cannot restore. Start Python with it, "
    "or use `replay-engine run`."
)
_DUMMY = "The candidate has used a dummy key. Set dummy_keys = false in [tool.replay-engine]."
_EVENTS = (
    "The agent yields other items than it did, though its calls are the same. Events that a tool "
    "streams are missing in a replay. Choose what is compared with @agent(output=)."
)
_RESULT_OBJECT = (
    "The output holds an object that cannot be stored. Choose what is compared with "
    "@agent(output=), and record again."
)


def likely_causes(comparison: Comparison, context: DiffContext) -> Iterator[str]:
    """Notes for a verdict. Reports count equal ones, so none names a run or a step."""
    differences = comparison.differences[:_MAX_EXAMINED]
    # If a real model answered, a different date may be a different decision, not noise.
    model_asked = not context.is_replay or context.options.mode != "offline"
    for difference in differences:
        if difference.type == "request_changed" or not model_asked:
            yield from filter(None, [_of_values(difference, context)])
    if context.is_replay and context.candidate.stored_output.lost:
        yield _RESULT_OBJECT
    if model_asked or not (counted := [one for one in differences if one.counts]):
        return
    first, recorded, candidate = counted[0], context.recorded, context.candidate
    if first.type == "request_changed" and _history_differs(comparison):
        yield _HISTORY
    if first.type in ("tool_added", "tool_removed") and _FETCH.fullmatch(first.tool or ""):
        yield (
            f"Only one of the runs makes the request {first.tool}. If the program keeps its answer "
            "for later runs, put @recorded above the function that keeps it, and record again."
        )
    if first.type == "output_changed" and _yields_other_items(recorded, candidate):
        yield _EVENTS
    before, after = recorded.typed_details.libraries, candidate.typed_details.libraries
    if pins := [f"{name}=={old}" for name, old in before.items() if after.get(name, old) != old]:
        yield f"The recording had other versions. To rule that out, install {' '.join(pins)}."


def _of_values(difference: Difference, context: DiffContext) -> str | None:
    old, new = difference.recorded, difference.candidate
    if isinstance(old, str) and isinstance(new, str):
        if DUMMY_KEY in new:
            return _DUMMY
        if suggestion := mask_suggestion(old, new):
            return suggestion
        if difference.counts and sorted(re.findall(r"\w+", old)) == sorted(re.findall(r"\w+", new)):
            return (
                _set_order(context) if re.findall(r"\w+", old) != re.findall(r"\w+", new) else None
            )
    is_timing = (
        isinstance(old, float) and isinstance(new, float) and _TIMING.search(difference.path or "")
    )
    if is_timing and difference.type == "output_changed" and not difference.tool:
        path = re.sub(r"(^|\.)\d+(?=\.)", "", dotted(difference.path)).lstrip(".")
        return f'A measured time differs. Set ignore = ["{path}"] in [tool.replay-engine].'
    return None


def _set_order(context: DiffContext) -> str:
    seed = context.recorded.typed_details.hash_seed
    restored = seed is None or seed == context.candidate.typed_details.hash_seed
    return _SET_ORDER if restored else _OTHER_SEED.format(seed)


def _history_differs(comparison: Comparison) -> bool:
    with suppress(CorruptRunError):
        for pair in comparison.alignment.model_pairs[:1]:
            old, new = (step.prompt.messages for step in pair)
            answers = [sum(message.role == "assistant" for message in side) for side in (old, new)]
            return old[-1:] == new[-1:] and answers[0] != answers[1]
    return False


def _yields_other_items(recorded: Run, candidate: Run) -> bool:
    are_lists = isinstance(recorded.output, list) and isinstance(candidate.output, list)
    is_generator = bool(recorded.typed_details.yielded_at) and are_lists
    return is_generator and len(recorded.output) > len(candidate.output)


def mask_suggestion(recorded: str, candidate: str) -> str | None:
    """A `mask` setting to suggest, if the texts differ only in dates and ids."""
    needed = {}
    for pattern, what in _VOLATILE.items():
        if re.findall(pattern, recorded) != re.findall(pattern, candidate):
            needed[pattern] = what
        recorded, candidate = map(Rules(mask=(pattern,)).masked, (recorded, candidate))
    if not needed or recorded != candidate:
        return None
    kinds = " or ".join(dict.fromkeys(needed.values()))
    patterns = ", ".join(f"'{pattern}'" for pattern in needed)
    return (
        f"Only {kinds} differs. If that does not matter, set mask = [{patterns}] "
        "in [tool.replay-engine]."
    )
