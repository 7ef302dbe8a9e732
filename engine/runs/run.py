"""A run, and the fold that makes one from its events."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast

from replay_engine.jsontext import Json
from replay_engine.options import ReplayPlan
from replay_engine.rules import Rules
from replay_engine.runs.deltas import Requests
from replay_engine.runs.details import MissingContent, RunDetails
from replay_engine.runs.steps import ModelStep, Sample, Step, ToolStep, ValueStep
from replay_engine.schemas.trace import (
    UNSEQUENCED,
    CallAnswered,
    CallMade,
    RunEnded,
    RunStarted,
    RunStatus,
    TraceEvent,
)
from replay_engine.stored import Raised, Stored

StopKind: TypeAlias = Literal[
    "miss",  # a call had no recorded answer
    "escaped",  # a call bypassed capture, or was made with no run
    "unfaithful",  # a recorded value cannot be given back as it was
    "timeout",  # the attempt took too long, or was interrupted
    "crashed",  # the worker died, or the engine failed
    "budget",  # --max-calls is used up
    "provider",  # a real model could not be asked
    "refused",  # going on could have had real effects, as with a framework that was not patched
    "unrecorded_tool",  # a model asked for a tool that is not captured, so it would really run
    "side_effect",  # a write to a file, or a child process, was refused
    "recorder",  # the recorder failed in the middle of the run
    "stub",  # the user's stub failed
    "conversation",  # an earlier turn of the conversation left no state to go on from
]

_NO_RULES = Rules()

# Release 0.1.0 stored what an import lacked only as these notes. They must never change.
_RELEASED_NOTES: dict[str, MissingContent] = {
    "the source has no prompt for some model calls": "prompts",
    "the source has no response for some model calls": "responses",
    "the source has no arguments for some tool calls": "arguments",
}


@dataclass(frozen=True, slots=True)
class Stop:
    """Why the engine ended a run, or cannot judge it. A later release may store other kinds."""

    kind: StopKind
    message: str


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One call of an agent, from input to output. It is immutable, and parses its events lazily."""

    id: str
    tags: Mapping[str, str]
    events: tuple[TraceEvent, ...]
    """In order and without repeats; tags added after the end come last."""
    started: RunStarted | None
    ended: RunEnded | None
    fault: str | None
    """What is missing from the events, in words for the user. `None` if they make a whole run."""
    rules: Rules
    has_gap: bool = False
    """Whether the fault is a lost or conflicting event, as opposed to a run that was cut short."""

    @property
    def name(self) -> str:
        named = self.started or self.ended
        return named.name if named else ""

    @property
    def status(self) -> RunStatus:
        return "incomplete" if self.fault or self.ended is None else self.ended.status

    @property
    def why_incomplete(self) -> str:
        """For a run whose status is `incomplete`, the reason in words."""
        return self.fault or (self.stop.message if self.stop else "it was cut short")

    @property
    def started_us(self) -> int:
        return self.events[0].timestamp_us

    @cached_property
    def stored_input(self) -> Stored:
        return Stored.parse(self.started.payload, self.started.types) if self.started else Stored()

    @cached_property
    def stored_output(self) -> Stored:
        return Stored.parse(self.ended.payload, self.ended.types) if self.ended else Stored()

    @property
    def input(self) -> Json:
        """The agent's arguments, by name."""
        return self.stored_input.value

    @property
    def output(self) -> Json:
        """What the agent returned. For a generator, the list of what it yielded."""
        return self.stored_output.value

    @property
    def error(self) -> Raised | None:
        return Raised.parse(self.ended.error_type, self.ended.error) if self.ended else None

    @property
    def stop(self) -> Stop | None:
        if self.ended is None or self.ended.stop is None:
            return None
        kind = cast(StopKind, self.ended.stop)
        return Stop(kind, self.ended.notes[0] if self.ended.notes else kind)

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks that change no verdict: what an import lacked, connections that were refused."""
        at_start = self.started.notes if self.started else ()
        return at_start + (self.ended.notes[1 if self.stop else 0 :] if self.ended else ())

    @property
    def commit(self) -> str | None:
        return self.started.commit if self.started else None

    @property
    def origin(self) -> str | None:
        """The format that the run was imported from, if it was."""
        return self.started.origin if self.started else None

    @property
    def baseline_id(self) -> str | None:
        """For a candidate's run, the recorded run that it replays."""
        return self.started.baseline_id if self.started else None

    @cached_property
    def details(self) -> Mapping[str, Json]:
        """The `details` of the run's events as plain JSON. The engine reads `typed_details`."""
        texts = (event.details for event in (self.started, self.ended) if event and event.details)
        return {name: value for text in texts for name, value in json.loads(text).items()}

    @cached_property
    def typed_details(self) -> RunDetails:
        """Raises `CorruptRunError` if they are malformed."""
        return RunDetails.parse(*(event.details for event in (self.started, self.ended) if event))

    @property
    def missing(self) -> tuple[MissingContent, ...]:
        """For an imported run, the content that its source lacked for some calls."""
        if self.origin is None or self.typed_details.missing is not None:
            return self.typed_details.missing or ()
        return tuple(part for note, part in _RELEASED_NOTES.items() if note in self.notes)

    @property
    def plan(self) -> ReplayPlan | None:
        """For a candidate's run, the replay that it belongs to."""
        return self.typed_details.plan

    @cached_property
    def steps(self) -> list[Step]:
        """Every step in the order begun, children included."""
        return _steps(self.events, self.rules)

    @cached_property
    def exposed_steps(self) -> list[Step]:
        """The steps that a replay makes again: all but those inside a tool that is not `live`."""
        return self.reachable_steps(lambda step: step.call.live)

    def reachable_steps(self, is_entered: Callable[[Step], bool]) -> list[Step]:
        """The top-level steps, and those inside each step for which `is_entered` is true."""
        parents: set[int | None] = {None}
        steps = []
        for step in self.steps:
            if step.parent in parents:
                steps.append(step)
                if is_entered(step):
                    parents.add(step.index)
        return steps

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles only the fields, so that cached parsed values are not sent to a worker.
        return Run, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r} {self.status}>"


def fold(events: Iterable[TraceEvent], rules: Rules = _NO_RULES) -> Run:
    """Makes a run of one or more events with the same run id, given in log order.

    Identical repeats are dropped. A conflicting repeat or a gap makes the run `incomplete`.
    """
    by_seq: dict[int, TraceEvent] = {}
    late: list[TraceEvent] = []
    conflict = None
    for event in events:
        if event.seq == UNSEQUENCED:
            late.append(event)
        elif (first := by_seq.setdefault(event.seq, event)) is not event and first != event:
            conflict = f"two different events have the number {event.seq}"
    ordered = [by_seq[seq] for seq in sorted(by_seq)]
    started = ordered[0] if ordered and isinstance(ordered[0], RunStarted) else None
    ended = next((event for event in reversed(ordered) if isinstance(event, RunEnded)), None)
    # A spool may deliver a late tag twice; sorting by time lets the latest value win.
    ordered += sorted(late, key=lambda event: event.timestamp_us)
    tags: dict[str, str] = {}
    for event in ordered:
        # Compares `kind`, because a failing isinstance is slow with pydantic classes.
        if event.kind == "run_started" or event.kind == "run_ended" or event.kind == "tags":
            tags |= event.tags
    gap = conflict or _gap(by_seq, started)
    fault = gap or _unfinished(ended)
    return Run(ordered[0].run_id, tags, tuple(ordered), started, ended, fault, rules, bool(gap))


def _gap(by_seq: Mapping[int, TraceEvent], started: RunStarted | None) -> str | None:
    if started is None:
        return "its start is missing"
    return next((f"event {n} is missing" for n in range(len(by_seq)) if n not in by_seq), None)


def _unfinished(ended: RunEnded | None) -> str | None:
    if ended is None:
        return "it never ended"
    if ended.status == "incomplete" and ended.stop in (None, "recorder"):
        return ended.notes[0] if ended.notes else "it was cut short"
    return None


def _steps(events: Iterable[TraceEvent], rules: Rules) -> list[Step]:
    calls: list[CallMade] = []
    answers: dict[int, CallAnswered] = {}
    samples: dict[int, list[Sample]] = defaultdict(list)
    for event in events:
        if event.kind == "call":
            calls.append(event)
        elif event.kind == "response":
            answers[event.step] = event
        elif event.kind == "sample":
            samples[event.step].append(Sample(event))

    requests = Requests()
    next_request: dict[tuple[str, int | None], bytes | None] = {}
    steps: list[Step] = []
    for call in reversed(calls):
        answer = answers.get(call.step)
        if call.step_kind == "model":
            requests.add(call)
            failed = answer is not None and answer.status in ("failed", "cut")
            retried = failed and next_request.get((call.branch, call.parent)) == call.digest
            next_request[call.branch, call.parent] = call.digest
            steps.append(ModelStep(call, answer, requests, tuple(samples[call.step]), retried))
        elif call.step_kind == "tool":
            steps.append(ToolStep(call, answer, rules.effect(call.name, call.effect)))
        else:
            steps.append(ValueStep(call, answer))
    return steps[::-1]
