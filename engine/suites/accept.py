"""`replay-engine accept`: makes the candidate runs of one replay the new baselines of a suite."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from replay_engine.clock import now_us
from replay_engine.diffing.extras import untested_of
from replay_engine.diffing.verdicts import diff_runs, plan_of
from replay_engine.errors import RunNotFoundError, UsageError
from replay_engine.log.protocol import Log
from replay_engine.results.reader import read_verdicts, resolve_replay
from replay_engine.results.tally import Tally
from replay_engine.rules import Rules
from replay_engine.runs.details import Acceptance, AnswerDetails, RunDetails
from replay_engine.runs.run import Run, fold
from replay_engine.runs.steps import ModelStep, request_key, same_endpoint
from replay_engine.schemas.trace import CallAnswered, RunEnded, RunStarted, TraceEvent
from replay_engine.settings import Settings
from replay_engine.store.reader import find_run, resolve_in_suite
from replay_engine.store.records import ReadStats
from replay_engine.store.suite import read_suite
from replay_engine.suites.writer import write_suite

_ACCEPTABLE = ("stub", "history")
_OF_THE_ATTEMPT = (
    *("untested", "baseline_output", "plan", "tools", "turn", "source"),
    *("scores", "recorded_scores", "reruns", "unusable_control", "helper_calls"),
)
_OF_THE_RECORDING = ("utc_offset", "time_zone", "hash_seed", "keys", "endpoints")


@dataclass(frozen=True, slots=True)
class AcceptResult:
    """The outcome of `accept` for one run of the suite."""

    id: str
    replay_id: str
    outcome: Literal["accepted", "unchanged", "refused"]
    reason: str | None = None
    """What first differed, or why it was refused."""


def accept_replay(
    path: Path,
    log: Log,
    settings: Settings,
    stats: ReadStats,
    *,
    replay_id: str | None = None,
    fragments: Sequence[str] = (),
    allow_substituted: bool = False,
) -> list[AcceptResult]:
    """Replaces each run that the replay changed with its candidate run, unless that is refused.

    Without a `replay_id`, the suite's latest replay is used. `fragments` limit it to those runs.
    Runs that the replay did not cover stay as they are. With `allow_substituted`, a run may hold
    answers from stubs and from history, which keep their labels.
    """
    ids = [run.id for run in read_suite(path)]
    wanted = {resolve_in_suite(path, ids, fragment) for fragment in fragments} or set(ids)
    tally = _read_replay(path, log, settings.results_topic, stats, replay_id, wanted)
    results: list[AcceptResult] = []

    def runs() -> Iterator[Run]:
        for baseline in read_suite(path, settings.rules):
            if row := tally.rows.get(baseline.id):
                candidate = _find_candidate(log, settings, row.attempt_id, stats)
                decided = _decide(baseline, candidate, tally.replay_id, allow_substituted)
                results.append(decided)
                if candidate and decided.outcome == "accepted":
                    yield fold(_as_baseline(baseline, candidate, now_us()), baseline.rules)
                    continue
            yield baseline

    write_suite(path, runs())
    return results


def _read_replay(
    path: Path, log: Log, topic: str, stats: ReadStats, asked: str | None, ids: Collection[str]
) -> Tally:
    """The current verdicts on `ids` in the replay that was asked for, or else in the latest."""
    tallies: dict[str, Tally] = {}
    this_file = (str(path.absolute()), str(path.resolve()))
    latest: tuple[bool, int, str] | None = None
    for verdict in read_verdicts(log, topic, stats=stats):
        if verdict.run_id in ids:
            tallies.setdefault(verdict.replay_id, Tally()).add(verdict)
            # Prefers a replay of this file to one that read the same runs from the log.
            rank = (plan_of(verdict).suite in this_file, verdict.timestamp_us, verdict.replay_id)
            latest = max(latest or rank, rank)
    if latest is None:
        raise UsageError(
            f"The log holds no replay of the runs in {path}. "
            f"First: replay-engine run --suite {path} --mode live"
        )
    return tallies[latest[2] if asked is None else resolve_replay(tallies, asked)]


def _find_candidate(log: Log, settings: Settings, attempt_id: str, stats: ReadStats) -> Run | None:
    try:
        return find_run(log, settings.replay_topic, attempt_id, settings.rules, stats)
    except RunNotFoundError:
        return None


def _decide(
    baseline: Run, candidate: Run | None, replay_id: str, allow_substituted: bool
) -> AcceptResult:
    if candidate is None:
        return AcceptResult(
            baseline.id, replay_id, "refused", "its candidate run is not in the log"
        )
    if (accepted := baseline.typed_details.accepted) and accepted.attempt_id == candidate.id:
        return AcceptResult(baseline.id, replay_id, "unchanged")
    result = diff_runs(baseline, candidate, "exact")
    untested = [one.text for one in untested_of(result.event) if one.changed]
    # Accepting an edited tool or a new write makes it part of the baseline.
    if result.verdict == "identical" and not (_renews_details(baseline, candidate) and untested):
        return AcceptResult(baseline.id, replay_id, "unchanged")
    if why := _refusal(baseline, candidate, allow_substituted):
        return AcceptResult(baseline.id, replay_id, "refused", why)
    return AcceptResult(
        baseline.id, replay_id, "accepted", result.reason or next(iter(untested), None)
    )


def _renews_details(baseline: Run, candidate: Run) -> bool:
    old, new = baseline.typed_details, candidate.typed_details
    return old.tool_code != new.tool_code or not {*(new.writes or ())} <= {*(old.writes or ())}


def _refusal(baseline: Run, candidate: Run, allow_substituted: bool) -> str | None:
    """Why `candidate` cannot become the baseline, if it would record what never happened."""
    if (accepted := baseline.typed_details.accepted) and candidate.started_us < accepted.at_us:
        return "it was replayed before the suite's run was last renewed. Replay it again"
    if candidate.stop and candidate.stop.kind == "miss":
        asks_model = any(s.kind == "model" and s.status == "missed" for s in candidate.steps)
        remedy = "Replay it with --mode live" if asks_model else "Record it afresh"
        return f"it is incomplete: {candidate.stop.message.rstrip('.')}. {remedy}"
    if candidate.status == "incomplete":
        return f"it is incomplete: {candidate.why_incomplete}"
    if (turn := candidate.typed_details.turn) and turn.after_simulated:
        return "an earlier turn of its conversation used a simulated answer. Record it afresh"
    recorded = {step.index: step for step in baseline.steps}
    rules = candidate.plan.options.rules if candidate.plan else candidate.rules
    for step in candidate.steps:
        if step.substituted and not (allow_substituted and step.source in _ACCEPTABLE):
            used = f"step {step.index} ({step.name}) used a substituted answer, from {step.source}"
            flag = ", or pass --allow-substituted" if step.source in _ACCEPTABLE else ""
            return f"{used}. Record it afresh{flag}"
        if step.status in ("unanswered", "missed", "too_large"):
            return f"it is incomplete: step {step.index} ({step.name}) has no answer"
        if isinstance(step, ModelStep) and step.source == "log":
            origin = recorded.get(step.answered_by or 0)
            if not isinstance(origin, ModelStep) or not _same_request(origin, step, rules):
                return (
                    f"the model's answer at step {step.index} was given to another request. "
                    "Replay it with --mode live"
                )
    if any(event.kind == "sample" for event in candidate.events):
        return "a stepwise replay does not act on the model's new answers. Use --mode live"
    return None


def _same_request(one: ModelStep, other: ModelStep, rules: Rules) -> bool:
    keys = (request_key(step.provider, step.request, rules) for step in (one, other))
    return same_endpoint(one.call, other.call) and (
        one.call.digest == other.call.digest or len(set(keys)) == 1
    )


def _as_baseline(baseline: Run, candidate: Run, now_us: int) -> Iterator[TraceEvent]:
    """The candidate's events as a recording under the baseline's id, which names its test case."""
    # Events get the time that the candidate's pinned clock showed. A later replay pins its clock
    # to these times, and a date in a prompt has to come out the same.
    answered_us = {step.index: step.answer.timestamp_us for step in baseline.steps if step.answer}
    substitutes = {step.index: step.substitute for step in candidate.steps}
    pinned_us, since_us = baseline.started_us, candidate.started_us
    for event in candidate.events:
        changes: dict[str, object] = {"run_id": baseline.id}
        if isinstance(event, RunStarted):
            changes |= {"replay_id": None, "baseline_id": None, "tags": dict(baseline.tags)}
            changes["details"] = _details(baseline, candidate, now_us)
        elif isinstance(event, CallAnswered):
            substitute = substitutes.get(event.step)
            changes |= {"source": "substituted" if substitute else "executed", "answered_by": None}
            changes["details"] = substitute and AnswerDetails(substitute=substitute).dumps()
            if event.source == "log" and answered_us.get(event.answered_by or 0, 0) > pinned_us:
                pinned_us, since_us = answered_us[event.answered_by or 0], event.timestamp_us
        changes["timestamp_us"] = at_us = pinned_us + event.timestamp_us - since_us
        if isinstance(event, RunEnded):
            changes |= {"notes": (), "duration_us": at_us - baseline.started_us}
            changes["details"] = _as_recorded(RunDetails.parse(event.details)).dumps()
        yield event.model_copy(update=changes)


def _details(baseline: Run, candidate: Run, now_us: int) -> str | None:
    changes: dict[str, object] = {
        **{name: getattr(baseline.typed_details, name) for name in _OF_THE_RECORDING},
        "accepted": Acceptance(attempt_id=candidate.id, at_us=now_us),
    }
    return _as_recorded(candidate.typed_details).model_copy(update=changes).dumps()


def _as_recorded(details: RunDetails) -> RunDetails:
    return details.model_copy(
        update={name: getattr(RunDetails(), name) for name in _OF_THE_ATTEMPT}
    )
