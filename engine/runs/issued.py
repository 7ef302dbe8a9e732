"""Finds the ids that a provider or a framework made up, and that differ between any two runs."""

import re
from collections.abc import Iterable

from replay_engine import providers
from replay_engine.jsontext import UUID_PATTERN
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep


def provider_ids(run: Run) -> set[str]:
    """The ids of the run's model responses, and of the calls and items in them."""
    outcomes = (step.outcome for step in run.steps if isinstance(step, ModelStep))
    responses = (outcome.response for outcome in outcomes if outcome and outcome.response)
    return {found for response in responses for found in providers.issued_ids(response)}


def mask_of(ids: Iterable[str]) -> str:
    """A pattern for these ids, each as a whole. `x*` stands for `x` and any UUID."""
    patterns = (re.escape(one).replace(r"\*", UUID_PATTERN) for one in sorted(ids, reverse=True))
    return f"(?:{joined})(?![A-Za-z0-9])" if (joined := "|".join(patterns)) else ""
