"""Decides which attempts to make on one run, or on the turns of one conversation.

Mostly that is one attempt. A conversation needs one for each turn, in order, and `--mode live
--repeat` needs more of the candidate and as many of a control. `trial` makes none itself: it is a
generator that asks for jobs and is sent their results, so both workers and `replay_run` drive it.

    progress = advance(steps := trial([run], plan), None)
    while progress.jobs:
        progress = advance(steps, [make_attempt(job) for job in progress.jobs])
    publish(progress.attempts)
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

from replay_engine.capture.carried_state import CarriedState
from replay_engine.diffing.verdicts import diff_runs
from replay_engine.options import ReplayPlan
from replay_engine.replaying.attempt import abort_events
from replay_engine.replaying.job import Job
from replay_engine.runs.attempts import is_sampled, is_simulated, live_model_calls, substitutions
from replay_engine.runs.details import AttemptRole, Rerun, TurnPosition, with_details
from replay_engine.runs.run import Run, Stop, fold
from replay_engine.runs.steps import ModelStep
from replay_engine.schemas.trace import TraceEvent

_REPLY_CHANGES = ("output_changed", "status_changed", "text_changed")
_NO_CONTROL = (
    "the agent's code is no longer the recorded one, so it cannot be its own control. "
    "Name the old version with --control module:function"
)


@dataclass(frozen=True)
class FinishedJob:
    job: Job
    events: list[TraceEvent]
    """The attempt's whole run."""
    carried: CarriedState | None = None
    """What it leaves for the next turn."""

    @cached_property
    def run(self) -> Run:
        return fold(self.events, self.job.plan.options.rules)


Trial: TypeAlias = Generator[list[Job], list[FinishedJob], list[FinishedJob]]
_Chain: TypeAlias = list[FinishedJob]
"""One attempt on each turn, each starting from the one before."""


class Progress(NamedTuple):
    """What a trial wants next. With no jobs it is over, and has its attempts."""

    jobs: Sequence[Job] = ()
    attempts: Sequence[FinishedJob] = ()
    """To publish, in this order. Each turn's candidate comes before its repeats and controls."""


class _Side(NamedTuple):
    role: AttemptRole
    plan_for: Callable[[int], ReplayPlan]
    """Takes the index of a turn."""


def advance(steps: Trial, finished: list[FinishedJob] | None) -> Progress:
    """Starts a trial, with `None`, or gives it the results of its last jobs in their order."""
    try:
        return Progress(next(steps) if finished is None else steps.send(finished))
    except StopIteration as end:
        return Progress(attempts=end.value)


def trial(turns: Sequence[Run], plan: ReplayPlan) -> Trial:
    options = plan.options
    (first,) = yield from _chains(turns, [_Side("candidate", lambda _: plan)])
    if options.mode != "live" or options.repeat is None:
        return first
    # Repeating a turn that stopped would settle nothing, and one that asked no model has no noise.
    ended = [one for one in first if one.run.stop is None]
    if not any(is_sampled(one.run) for one in ended):
        return first
    turns = turns[: len(ended)]
    if options.control is None:
        (probe,) = yield from _chains(turns, [_Side("probe", lambda _: _control_plan(plan, None))])
        if not all(map(_follows_its_recording, probe)):
            return [_amended(one, unusable_control=_NO_CONTROL) for one in first]
    forks = [_fork_step(one) for one in ended]
    repeats = [_Side("repeat", lambda _: plan)] * (options.repeat - 1)
    controls = [_Side("control", lambda turn: _control_plan(plan, forks[turn]))] * options.repeat
    # The sides take turns, so that a provider's drift weighs on both alike.
    sides = [controls[0], *(side for pair in zip(repeats, controls, strict=False) for side in pair)]
    others = yield from _chains(turns, sides)
    attempts = []
    for turn, one in enumerate(first):
        reruns = [chain[turn] for chain in others if turn < len(chain) and is_sampled(one.run)]
        attempts += [_amended(one, reruns=tuple(map(_summary, reruns))), *reruns]
    return attempts


def _chains(
    turns: Sequence[Run], sides: Sequence[_Side]
) -> Generator[list[Job], list[FinishedJob], list[_Chain]]:
    """Makes a chain for each side. They go through the turns together."""
    chains: list[_Chain] = [[] for _ in sides]
    for index, baseline in enumerate(turns):
        jobs = [
            _job(baseline, side.plan_for(index), side.role, chain)
            for side, chain in zip(sides, chains, strict=True)
        ]
        stops = [_stop_after(chain) for chain in chains]
        due = [job for job, stop in zip(jobs, stops, strict=True) if stop is None]
        finished = iter((yield due) if due else ())
        for chain, job, stop in zip(chains, jobs, stops, strict=True):
            chain.append(FinishedJob(job, abort_events(job, stop)) if stop else next(finished))
    return chains


def _job(baseline: Run, plan: ReplayPlan, role: AttemptRole, earlier: _Chain) -> Job:
    job = partial(Job, baseline, plan, role)
    if not plan.options.conversations:
        return job()
    if not earlier:
        return job(TurnPosition(number=1), CarriedState())
    last = earlier[-1]
    changed = last.job.turn.first_changed_reply if last.job.turn else None
    if changed is None and role == "candidate" and _replied_otherwise(last):
        changed = len(earlier)
    turn = TurnPosition(
        number=len(earlier) + 1,
        first_changed_reply=changed,
        after_live=is_sampled(last.run),
        after_simulated=is_simulated(last.run),
    )
    return job(turn, (last.carried or CarriedState()).for_next_turn())


def _stop_after(earlier: _Chain) -> Stop | None:
    for number, one in enumerate(earlier, 1):
        if one.run.stop or one.carried is None:
            return Stop("conversation", f"turn {number} stopped, and left no state to go on from")
    return None


def _replied_otherwise(turn: FinishedJob) -> bool:
    """Whether the user was told something else, as opposed to what a tool or a store was."""
    return any(
        one.type in _REPLY_CHANGES and not one.tool and not (one.path or "").startswith("/saved")
        for one in diff_runs(turn.job.baseline, turn.run, "exact").divergences
    )


def _follows_its_recording(probe: FinishedJob) -> bool:
    divergences = diff_runs(probe.job.baseline, probe.run, "exact").divergences
    return probe.run.stop is None and not any(one.counts for one in divergences)


def _fork_step(attempt: FinishedJob) -> int | None:
    """The first recorded decision that the attempt did not take from the log."""
    used = {step.answered_by for step in attempt.run.steps}
    steps = (step for step in attempt.job.baseline.exposed_steps if isinstance(step, ModelStep))
    unused = (s.index for s in steps if s.index not in used and s.provider != "embeddings")
    return next(unused, None) if is_sampled(attempt.run) else None


def _control_plan(plan: ReplayPlan, fork_at: int | None) -> ReplayPlan:
    unchanged: dict[str, object] = {
        "model": None,
        "system_prompt": None,
        "set": {},
        "fork_at": fork_at,
    }
    options = plan.options.model_copy(update=unchanged)
    return plan.model_copy(update={"options": options, "agent": options.control or plan.agent})


def _summary(rerun: FinishedJob) -> Rerun:
    run = rerun.run
    return Rerun(
        attempt_id=run.id,
        is_control=rerun.job.role == "control",
        scores=run.typed_details.scores,
        stop=run.stop.message if run.stop else None,
        substituted=substitutions(run),
        simulated=is_simulated(run),
        live_model_calls=live_model_calls(run),
    )


def _amended(attempt: FinishedJob, **details: object) -> FinishedJob:
    events = [with_details(e, **details) if e.kind == "run_ended" else e for e in attempt.events]
    return FinishedJob(attempt.job, events)
