"""All the text that a run holds, for searching it."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from replay_engine.errors import CorruptRunError
from replay_engine.jsontext import Json
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step


def texts(run: Run) -> Iterator[tuple[str, str]]:
    """Each distinct text and where it first appears, such as `step 3`.

    Texts are decoded: on the wire they may be escaped, or split over the pieces of a stream.
    """
    seen: set[str] = set()
    for where, value in _values(run):
        for text in _leaves(value):
            if text not in seen:
                seen.add(text)
                yield where, text


def decoded(read: Callable[[], Json]) -> Json:
    """Calls `read`, and gives `None` if that part of the run is corrupt or lost in a gap."""
    try:
        return read()
    except (CorruptRunError, ValueError):
        return None


def _values(run: Run) -> Iterator[tuple[str, Json]]:
    yield "the tags", list(run.tags.values())
    yield "the input", decoded(lambda: run.input)
    for step in run.steps:
        yield f"step {step.index}", decoded(partial(_step_values, step))
    yield "the output", decoded(lambda: [run.output, run.error and str(run.error)])


def _step_values(step: Step) -> list[Json]:
    error = step.error and str(step.error)
    if not isinstance(step, ModelStep):
        return [step.name, step.arguments, step.result, error]
    calls = [[call.name, call.arguments] for call in step.tool_calls + step.provider_calls]
    return [decoded(lambda: step.request), step.text, calls, step.reply.error, error]


def _leaves(value: Json) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
        elif value is not None:
            yield json.dumps(value)
