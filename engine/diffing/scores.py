"""Compares an attempt's scores with those of its control, or else of its recording."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from replay_engine.diffing.comparison import CHANGED_REQUEST, Comparison
from replay_engine.options import ReplayOptions
from replay_engine.runs.attempts import is_sampled, is_simulated, substitutions
from replay_engine.runs.details import RunDetails, Score
from replay_engine.runs.run import Run
from replay_engine.schemas.checks import CheckOutcome, CheckResult

_MAX_REASON = 700
_MISSING = Score(error="was not run")
_UNSEEN = "the model's recorded answer was given to a changed request. Use --mode live"


def check_results(attempt: Run, comparison: Comparison) -> Iterator[CheckResult]:
    """A result for each check of the attempt's replay, except those that apply to neither run."""
    details = attempt.typed_details
    if details.plan is None or not (names := details.plan.options.check_names):
        return
    reruns = details.reruns
    facts = {
        "sampled": is_sampled(attempt),
        "simulated": is_simulated(attempt) or any(rerun.simulated for rerun in reruns),
        "substituted": substitutions(attempt) + sum(rerun.substituted for rerun in reruns),
    }
    doubt = _doubt(attempt, comparison)
    unseen = any(reason.cause == CHANGED_REQUEST for reason in comparison.reasons)
    for name in names:
        if (result := _result(name, details, doubt)) is None:
            continue
        # With the recorded answers, only a change that the agent's own code made can be real.
        if unseen and result.outcome != "unknown":
            if result.outcome == "same" or comparison.changes:
                result = result.model_copy(update={"outcome": "unknown", "reason": _UNSEEN})
        judged = name in details.plan.options.rubrics
        yield result.model_copy(update=facts | {"model_judged": judged})


def unknown_results(options: ReplayOptions, reason: str) -> list[CheckResult]:
    """The results for an attempt that could not be compared at all."""
    return [
        CheckResult(check=name, outcome="unknown", reason=reason[:_MAX_REASON])
        for name in options.check_names
    ]


def _doubt(attempt: Run, comparison: Comparison) -> str | None:
    """Why no score of this attempt says anything about the candidate."""
    if attempt.stop:
        return f"the attempt did not reach its end: {attempt.stop.message}"
    for reason in comparison.reasons:
        if reason.cause != CHANGED_REQUEST:
            return str(reason)
    details = attempt.typed_details
    for rerun in details.reruns:
        if rerun.stop:
            side = "the control" if rerun.is_control else "the candidate"
            return f"an attempt of {side} did not reach its end: {rerun.stop}"
    return details.unusable_control if is_sampled(attempt) else None


def _result(name: str, details: RunDetails, doubt: str | None) -> CheckResult | None:
    recorded = details.recorded_scores.get(name, _MISSING)
    candidate, control = [details.scores.get(name, _MISSING)], list[Score]()
    for rerun in details.reruns:
        (control if rerun.is_control else candidate).append(rerun.scores.get(name, _MISSING))
    reference, against = (control, "the control") if control else ([recorded], "the recording")
    new, old = _values(candidate), _values(reference)
    for side, scores in (("the candidate's run", candidate), (against, reference)):
        if error := next((score.error for score in scores if score.error), None):
            doubt = doubt or f"on {side}, the check {error}"
    if not doubt and not (new and old):
        if not (new or old):
            return None
        doubt = f"the check applies only to {against if old else 'the candidate'}"
    given = [score.value for score in (recorded, *candidate, *control) if score.value is not None]
    return CheckResult(
        check=name,
        outcome="unknown" if doubt else _outcome(fmean(old), fmean(new)),
        reason=doubt and doubt[:_MAX_REASON],
        recorded=_mean(_values([recorded])),
        candidate=_mean(new),
        control=_mean(_values(control)),
        candidate_scores=new if control else (),
        control_scores=_values(control),
        boolean=bool(given) and all(isinstance(value, bool) for value in given),
    )


def _outcome(old: float, new: float) -> CheckOutcome:
    if math.isclose(old, new, rel_tol=1e-12):
        return "same"
    return "fixed" if new > old else "broken"


def _values(scores: Sequence[Score]) -> tuple[float, ...]:
    return tuple(float(score.value) for score in scores if score.value is not None)


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
