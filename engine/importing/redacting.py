"""Applies the redaction settings to a run that is events already, as a suite's are."""

import json
from collections.abc import Sequence

from replay_engine.calls import ModelInvocation, Outcome, Request, Response
from replay_engine.jsontext import Json, dumps
from replay_engine.redaction import Redactor
from replay_engine.runs.deltas import DeltaWriter, digest
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep
from replay_engine.schemas.trace import CallAnswered, Sampled, TraceEvent
from replay_engine.stored import Raised, Stored


def redacted(run: Run, redactor: Redactor) -> Sequence[TraceEvent]:
    """The run's events with their numbers and times. With no secret in it, the same events."""
    # Seeing every field first lets the redactor hide their values in earlier text too.
    payloads = (getattr(event, "payload", None) for event in run.events)
    redactor.stored(Stored([json.loads(payload) for payload in payloads if payload]))
    models = {step.call.seq: step for step in run.steps if isinstance(step, ModelStep)}
    deltas = DeltaWriter()
    events: list[TraceEvent] = []
    found = False
    for event in run.events:
        before = vars(event)
        changes = {k: v for k, v in _redacted_fields(event, redactor).items() if v != before[k]}
        found |= bool(changes)
        if step := models.get(event.seq):
            request, parsed = Request("POST", step.url, step.body), step.request
            call = redactor.model_call(ModelInvocation(step.provider, request, parsed))
            found |= call.parsed != parsed
            delta = deltas.write(step.index, call.request.body)
            changes.update(body=delta.new, base_step=delta.base_step, copies=delta.copies)
            changes["digest"] = digest(call.request.body)
        if event is run.started:
            changes["details"] = dumps({"redaction_key": redactor.key_id, **run.details})
        events.append(event.model_copy(update=changes))
    return events if found else run.events


def _redacted_fields(event: TraceEvent, redactor: Redactor) -> dict[str, Json]:
    given = vars(event)
    fields: dict[str, Json] = {}
    if given.get("payload"):
        stored = Stored.parse(given["payload"], given["types"])
        if (hidden := redactor.stored(stored)) != stored:
            fields.update(payload=dumps(hidden.value), types=dict(hidden.types))
    if given.get("tags"):
        fields["tags"] = redactor.stored(Stored(given["tags"])).value
    if given.get("notes"):
        fields["notes"] = tuple(map(redactor.text, given["notes"]))
    states = json.loads(given.get("state") or "{}")
    outcome = Outcome(
        error=Raised.parse(given.get("error_type"), given.get("error")),
        state={name: Stored.from_json(state) for name, state in states.items()},
        response=Response(
            event.http_status or 0, event.body, event.headers, given.get("pieces", ())
        )
        if isinstance(event, CallAnswered | Sampled) and event.body
        else None,
    )
    after = redactor.outcome(outcome)
    if after.error and after.error != outcome.error:
        fields["error"] = after.error.dumps()
    if after.state != outcome.state:
        fields["state"] = dumps({name: state.to_json() for name, state in after.state.items()})
    if after.response and after.response != outcome.response:
        fields["body"] = after.response.body
        if "pieces" in given:
            fields["pieces"] = after.response.pieces
    return fields
