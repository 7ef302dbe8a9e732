"""Runs the user's checks and rubrics on a run."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from replay_engine.errors import ReplayEngineError, UsageError
from replay_engine.jsontext import dumps, encodable
from replay_engine.options import ReplayOptions
from replay_engine.providers import clean_text
from replay_engine.replaying.live.budget import Budget
from replay_engine.replaying.user_code import awaited, load_function, takes
from replay_engine.runs.details import Score
from replay_engine.runs.run import Run
from replay_engine.runs.transcript import transcript
from replay_engine.targets import raised

CheckFunction: TypeAlias = Callable[..., Any]
"""`check(run)` or `check(run, recording)`. It gives a bool, a number or `None`."""

MAX_TRANSCRIPT = 400_000
"""The most characters of a run that a rubric's judge is given."""
_MAX_ERROR = 600
_MAX_SCORE = 1e300
_REMEMBERED = 256


class Scorer:
    """The checks of one replay. Any thread may use it. The caller provides the sandbox."""

    def __init__(self, options: ReplayOptions, given: Mapping[str, CheckFunction | None]) -> None:
        """Imports each check for which no function is `given`. Raises `UsageError`."""
        self._options = options
        self._functions = [
            _checked(target, given.get(target) or load_function("--check", target))
            for target in options.checks
        ]
        self._rulings: dict[tuple[str, str], bool | None] = {}
        """Runs that read alike get one ruling, so that a judge's noise cannot set them apart."""

    def scores(self, run: Run, recording: Run, budget: Budget) -> dict[str, Score]:
        """By the check's name. It blocks, and a check's failure becomes its score's `error`."""
        scores = [_score(function, run, recording) for function in self._functions]
        scores += [self._ruling(rubric, run, budget) for rubric in self._options.rubrics]
        return dict(zip(self._options.check_names, scores, strict=True))

    def _ruling(self, rubric: str, run: Run, budget: Budget) -> Score:
        from replay_engine.replaying.live.helper_model import HelperModel
        from replay_engine.replaying.live.judges import meets_rubric

        try:
            shown = transcript(run)
            if len(text := dumps(shown)) > MAX_TRANSCRIPT:
                return _failed(f"cannot judge a run of more than {MAX_TRANSCRIPT:,} characters")
            ruling = self._rulings.get((rubric, text), ...)
            if ruling is ...:
                ruling = meets_rubric(HelperModel(self._options.judge or "", budget), rubric, shown)
        except ReplayEngineError as error:
            return _failed(f"got no ruling: {error}")
        if len(self._rulings) >= _REMEMBERED:
            self._rulings.clear()
        self._rulings[rubric, text] = ruling
        return Score(value=ruling)


def _checked(target: str, function: CheckFunction) -> CheckFunction:
    if not (takes(function, 1) or takes(function, 2)):
        raise UsageError(f"--check {target} must take a run, or a run and its recording.")
    return function


def _score(function: CheckFunction, run: Run, recording: Run) -> Score:
    # A copy parses its events afresh, so a check that changes what it is given harms no other.
    runs = (replace(run), replace(recording)) if _wants_recording(function) else (replace(run),)
    try:
        return _as_score(awaited(function(*runs)))
    except (Exception, SystemExit) as error:
        return _failed(raised(error))


def _as_score(value: object) -> Score:
    if value is None or isinstance(value, bool):
        return Score(value=value)
    if isinstance(value, numbers.Real) and abs(float(value)) < _MAX_SCORE:
        return Score(value=float(value))
    return _failed(f"returned {value!r:.80}, and not a bool, a finite number or None")


def _wants_recording(function: CheckFunction) -> bool:
    """A second parameter with a default, as in `limit=100`, is the check's own."""
    return not takes(function, 1) or (
        takes(function, 2) and "recording" in inspect.signature(function).parameters
    )


def _failed(why: str) -> Score:
    return Score(error=encodable(clean_text(why)[:_MAX_ERROR]))
