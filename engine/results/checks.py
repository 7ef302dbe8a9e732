"""Sums up a replay's check results: is the candidate better, worse or the same?"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from replay_engine.plural import counted
from replay_engine.results.paired_test import PairedScores, paired_test
from replay_engine.schemas.checks import CheckAnswer, CheckOutcome, CheckResult, CheckSummary

_LISTED: tuple[CheckOutcome, ...] = ("broken", "unknown", "fixed")


class CheckTally:
    """The results that stand for each run of one replay."""

    def __init__(self) -> None:
        self._results: dict[str, dict[str, CheckResult]] = defaultdict(dict)
        """By check, then by run."""
        self._summaries: dict[str, CheckSummary] = {}

    def set(self, run_id: str, results: Iterable[CheckResult]) -> None:
        """Replaces whatever the run had before."""
        self._summaries.clear()
        for by_run in self._results.values():
            by_run.pop(run_id, None)
        for result in results:
            self._results[result.check][run_id] = result

    def of_run(self, run_id: str) -> list[CheckResult]:
        return [by_run[run_id] for by_run in self._results.values() if run_id in by_run]

    def results(self, check: str, outcome: CheckOutcome) -> list[CheckResult]:
        """Those that rest on simulated answers come last."""
        found = (one for one in self._results.get(check, {}).values() if one.outcome == outcome)
        return sorted(found, key=lambda one: one.simulated)

    def listed(self, check: str) -> dict[CheckOutcome, list[CheckResult]]:
        """The runs that a report names, by outcome, those that need attention first."""
        return {name: found for name in _LISTED if (found := self.results(check, name))}

    def summary(self, check: str) -> CheckSummary:
        if check not in self._summaries:
            self._summaries[check] = summarise(check, list(self._results.get(check, {}).values()))
        return self._summaries[check]


def summarise(check: str, results: Sequence[CheckResult]) -> CheckSummary:
    known = [one for one in results if one.outcome != "unknown"]
    simulated = Counter(f"simulated_{one.outcome}" for one in known if one.simulated)
    answer, reason = at_face_value = _answer(results, trust_simulated=True)
    if simulated and answer != "worse":  # Simulated answers can show a regression, and no more.
        answer, reason = _answer(results, trust_simulated=False)
    pairs = _pairs(known)
    fields: dict[str, Any] = {**Counter(str(one.outcome) for one in results), **simulated}
    for side in ("recorded", "candidate", "control"):
        scores = [score for one in known if (score := getattr(one, side)) is not None]
        fields[side] = fmean(scores) if scores else None
    return CheckSummary(
        check=check,
        answer=answer,
        reason=reason,
        simulated_answer=at_face_value[0] if simulated else None,
        p_value=paired_test(pairs).p_value if pairs else None,
        model_judged=any(one.model_judged for one in results),
        **fields,
    )


def _answer(
    results: Sequence[CheckResult], *, trust_simulated: bool
) -> tuple[CheckAnswer, str | None]:
    if not results:
        return "unknown", "It returned None for every run."
    known, doubtful = list[CheckResult](), list[CheckResult]()
    for one in results:
        is_known = one.outcome != "unknown" and (trust_simulated or not one.simulated)
        (known if is_known else doubtful).append(one)
    certain = {one.outcome for one in known if not one.sampled}
    test = paired_test(pairs := _pairs(known))
    if "broken" in certain:
        return "worse", None
    if test.direction < 0:
        return "worse", _against_control("lower", test.p_value)
    if any(one.sampled and not one.control_scores and one.outcome != "same" for one in known):
        return "unknown", "Each run was sampled once, so this may be noise. Add --repeat 3."
    looks_worse = any(one.outcome == "broken" for one in known)
    if test.too_few and (looks_worse or "fixed" not in certain):
        return "unknown", "There are too few attempts to tell. Raise --repeat or select more runs."
    if doubtful and not _better_whatever(doubtful, pairs, "fixed" in certain):
        return "unknown", _why_open(doubtful)
    if test.direction > 0:
        return "better", _against_control("higher", test.p_value)
    if "fixed" in certain:
        return "better", None
    return "same", _within_noise(pairs, test.p_value) if pairs else None


def _better_whatever(
    doubtful: Sequence[CheckResult], pairs: Sequence[PairedScores], has_certain_fix: bool
) -> bool:
    """Whether the candidate is better even if each run in doubt went as badly as it could."""
    size = max((len(pair.control) for pair in pairs), default=0)
    worst = []
    for one in doubtful:
        if one.boolean and one.sampled and size:
            worst.append(PairedScores([0.0] * size, [1.0] * size))
        elif not (one.boolean and one.recorded == 0 and not one.sampled):
            return False  # Only a run that failed the check already cannot get worse.
    return paired_test([*pairs, *worst]).direction > 0 or (has_certain_fix and not worst)


def _pairs(results: Iterable[CheckResult]) -> list[PairedScores]:
    return [PairedScores(r.candidate_scores, r.control_scores) for r in results if r.control_scores]


def _against_control(word: str, p: float) -> str:
    return f"It scores {word} than the control, by more than noise (p = {p:.2g})."


def _within_noise(pairs: Sequence[PairedScores], p: float) -> str:
    text = f"It differs from the control by no more than noise (p = {p:.2g})."
    if lower := sum(max(new) < min(old) and len(new) > 1 for new, old in pairs):
        text += (
            f" But {counted(lower, 'run')} scored lower in every attempt. To settle one, replay it "
            "with --run and a higher --repeat."
        )
    return text


def _why_open(doubtful: Sequence[CheckResult]) -> str:
    if unknown := sum(one.outcome == "unknown" for one in doubtful):
        return f"The outcome of {counted(unknown, 'run')} is unknown."
    return f"The outcome of {counted(len(doubtful), 'run')} rests on simulated answers."
