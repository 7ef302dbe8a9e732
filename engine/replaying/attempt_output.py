"""Passes an attempt's events on, and holds the last back until checks have scored the run."""

import threading
from collections.abc import Callable

from replay_engine.replaying.checks import Scorer
from replay_engine.replaying.job import Job
from replay_engine.replaying.live.budget import CountedBudget
from replay_engine.replaying.sandbox.process import replaying
from replay_engine.runs.details import Score, with_details
from replay_engine.runs.run import Run, fold
from replay_engine.schemas.trace import RunEnded, TraceEvent


class AttemptOutput:
    """`budget` is the one through which the simulator and the rubrics make their calls."""

    def __init__(
        self,
        job: Job,
        emit: Callable[[TraceEvent], None],
        scorer: Scorer | None,
        budget: CountedBudget,
    ) -> None:
        self._job, self._emit, self._budget = job, emit, budget
        self._scorer = None if job.role == "probe" else scorer
        self._events: list[TraceEvent] = []
        self._held: RunEnded | None = None
        self._lock = threading.Lock()

    def emit(self, event: TraceEvent) -> None:
        self._events.append(event)
        if event.kind == "run_ended" and (self._scorer or self._budget.used):
            self._held = event
        else:
            self._emit(event)

    def run(self) -> Run:
        """The candidate's run so far."""
        return fold(list(self._events), self._job.plan.options.rules)

    def score(self) -> None:
        """Once the run has ended, scores it and its baseline in the sandbox, and emits its end."""
        details: dict[str, object] = {}
        if self._held and self._scorer:
            run, recording = self.run(), self._job.baseline
            with replaying(self._job.plan.options):
                if self._job.role == "candidate" and recording.status != "incomplete":
                    details["recorded_scores"] = self._scorer.scores(
                        recording, recording, self._budget
                    )
                if run.status != "incomplete":
                    details["scores"] = self._scorer.scores(run, recording, self._budget)
        self._emit_end(details)

    def release(self, why: str) -> None:
        """Emits the end without scores, if it is still held. Any thread may call it."""
        if self._held:
            names = self._job.plan.options.check_names
            self._emit_end({"scores": dict.fromkeys(names, Score(error=f"was cut short: {why}"))})

    def _emit_end(self, details: dict[str, object]) -> None:
        with self._lock:
            held, self._held = self._held, None
            if held:
                self._emit(with_details(held, helper_calls=self._budget.used, **details))
