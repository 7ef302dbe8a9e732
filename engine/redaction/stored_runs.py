"""Redacts a run that is already stored as events, as the runs of an imported suite are."""

import json
from collections.abc import Sequence

from replay_engine.redaction.redactor import Redactor
from replay_engine.runs.deltas import DeltaWriter, digest
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep
from replay_engine.schemas.trace import CallAnswered, RunEnded, TraceEvent
from replay_engine.stored import Stored


def redact_run(run: Run, redactor: Redactor) -> Sequence[TraceEvent]:
    """The run's events, with the same numbers and times. Unchanged if they hold no secret."""
    # Seeing every field first lets the redactor hide their values in earlier text too.
    payloads = (getattr(event, "payload", None) for event in run.events)
    redactor.stored(Stored([json.loads(payload) for payload in payloads if payload]))
    models = {step.call.seq: step for step in run.steps if isinstance(step, ModelStep)}
    deltas = DeltaWriter()
    events: list[TraceEvent] = []
    found = False
    for event in run.events:
        hidden = redactor.event(event, streamed=_has_split_secret(event, redactor))
        found |= hidden != event
        if step := models.get(event.seq):
            call = step.invocation
            hidden_call = redactor.model_call(call)
            found |= hidden_call.parsed != call.parsed
            body = hidden_call.request.body
            new, base_step, copies = deltas.write(step.index, body)
            delta = {"body": new, "base_step": base_step, "copies": copies, "digest": digest(body)}
            hidden = hidden.model_copy(update=delta)
        events.append(redactor.annotated(hidden))
    return events if found else run.events


def _has_split_secret(event: TraceEvent, redactor: Redactor) -> bool:
    """Whether a result is a list with a secret that spans several items.

    A stored event does not say whether its list came from a generator. This is the only sign.
    """
    if not isinstance(event, CallAnswered | RunEnded) or not (event.payload or "").startswith("["):
        return False
    items = Stored.parse(event.payload, event.types)
    joined, apart = (redactor.stored(items, streamed=flag).value for flag in (True, False))
    return list(filter(None, joined)) != list(filter(None, apart))
