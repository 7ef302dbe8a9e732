"""The reasons for which a run cannot be called the same, although nothing in it counts."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from replay_engine.diffing.align import Alignment
from replay_engine.diffing.context import DiffContext, lost_parts
from replay_engine.diffing.differences import Difference, UnjudgedReason
from replay_engine.diffing.json_diff import ABSENT, without
from replay_engine.diffing.samples import lacks_prompt
from replay_engine.errors import CorruptRunError
from replay_engine.jsontext import dumps
from replay_engine.runs.details import MISSING_CONTENT
from replay_engine.runs.run import Run, Stop, StopKind
from replay_engine.runs.steps import ModelStep

_CAUSES: dict[StopKind, str] = {
    "miss": "stopped before anything counted",
    "escaped": "a call escaped",
    "unfaithful": "incomplete recording",
    "timeout": "time-out",
    "crashed": "the attempt crashed",
    "budget": "budget",
    "provider": "provider error",
    "refused": "refused",
    "recorder": "the recorder failed",
}
_PLACEHOLDER = re.compile(r"\[redacted:[0-9a-f]+\]")
_OUTAGES = (401, 402, 403, 408, 429)


def incomparable(recorded: Run, candidate: Run) -> UnjudgedReason | None:
    """Why no difference between these runs could be laid at the candidate's door."""
    if recorded.status == "incomplete":
        return UnjudgedReason("incomplete recording", recorded.why_incomplete)
    if candidate.fault:
        return UnjudgedReason("incomplete candidate run", candidate.fault)
    return None


def stopped(stop: Stop) -> UnjudgedReason:
    return UnjudgedReason(_CAUSES.get(stop.kind, stop.kind), stop.message)


def not_compared(decision: ModelStep) -> UnjudgedReason:
    why = f"no model answered the request of step {decision.index}"
    with suppress(CorruptRunError):
        if lacks_prompt(decision):
            why = f"the imported trace has no prompt for step {decision.index}"
    return UnjudgedReason("a decision was not compared", why)


def outage(alignment: Alignment) -> UnjudgedReason | None:
    """A provider's failure that ended the candidate's run, where the recording met none."""
    last = next((s for s in reversed(alignment.candidate) if isinstance(s, ModelStep)), None)
    if last is None or last.source != "executed" or last.status not in ("failed", "cut"):
        return None
    if any(after is last and before.status == last.status for before, after in alignment.pairs):
        return None
    status = last.answer.http_status if last.answer else None
    if status is not None and 400 <= status < 500 and status not in _OUTAGES:
        return None
    return UnjudgedReason(
        "provider error", last.reply.error or f"step {last.index} was {last.status}"
    )


def blind_spots(
    recorded: Run, candidate: Run, alignment: Alignment, context: DiffContext
) -> Iterator[UnjudgedReason]:
    """What the log lacks, so that it could not be compared."""
    if not recorded.steps:
        yield UnjudgedReason(
            "no steps", "the recording has no model call, tool call or value to compare"
        )
    sides = (
        ("recording", recorded, alignment.recorded),
        ("candidate", candidate, alignment.candidate),
    )
    for side, run, steps in sides:
        if run.origin and candidate.plan is None:
            # Two traces that both lack a thing are not known to agree on it.
            for content in run.missing:
                if content != "prompts":
                    why = f"for the {side}, the source has {MISSING_CONTENT[content]}"
                    yield UnjudgedReason("incomplete recording", why)
        for path in run.stored_input.lost:
            yield _unstored(f"the {side}'s input", path)
        output = without(run.output, context.rules.ignore) if run.stored_output.lost else None
        for path in lost_parts(run.stored_output, output):
            yield _unstored(f"the {side}'s output", path)
        for step in steps:
            if step.status == "too_large":
                yield UnjudgedReason("too large", f"step {step.index} of the {side} was not stored")
            elif not isinstance(step, ModelStep) and step.call.types:
                for path in context.made(step).lost:
                    yield _unstored(f"the arguments of step {step.index} of the {side}", path)
    if context.exact:
        for before, after in alignment.pairs:
            if after.source == "executed" and not isinstance(before, ModelStep):
                for path in before.stored_result.lost:
                    yield _unstored(f"the result of step {before.index}", path)


def without_rekeyed(
    differences: Sequence[Difference], recorded: Run, candidate: Run
) -> tuple[list[Difference], UnjudgedReason | None]:
    """Placeholders made with different keys differ whether or not their secrets do."""
    keys = {run.typed_details.redaction_key for run in (recorded, candidate)}
    if None in keys or len(keys) == 1:
        return list(differences), None
    unsure = [difference for difference in differences if _only_placeholders(difference)]
    reason = UnjudgedReason(
        "redacted with different keys", "the values behind placeholders are not known"
    )
    weighed = [replace(one, counts=False) if one in unsure else one for one in differences]
    return weighed, reason if unsure else None


def _only_placeholders(difference: Difference) -> bool:
    if difference.recorded is ABSENT or difference.candidate is ABSENT:
        return False
    old, new = dumps(difference.recorded), dumps(difference.candidate)
    return old != new and _PLACEHOLDER.sub("", old) == _PLACEHOLDER.sub("", new)


def _unstored(where: str, path: str) -> UnjudgedReason:
    return UnjudgedReason("a value could not be stored", f"{path or 'all'} of {where}")
