"""Feeds the replay consumer from a topic that is being followed."""

from replay_engine.consumers.follower import Follower
from replay_engine.consumers.replay import Published, ReplayConsumer
from replay_engine.consumers.runner.resume import Settled
from replay_engine.runs.details import BaselineOffsets
from replay_engine.runs.run import Run

_WAITING_RUNS = 64


class Feed:
    """A run is acknowledged, and so may be committed, only once its attempt is in the log."""

    def __init__(
        self,
        follower: Follower,
        replays: ReplayConsumer,
        settled: Settled,
        name: str | None,
        limit: int | None,
    ) -> None:
        self.follower = follower
        self.replays = replays
        self._settled = settled
        self._name = name
        self._left = float("inf") if limit is None else limit
        self._in_flight: set[tuple[str, bool]] = set()
        self._assignments = 0

    @property
    def finished(self) -> bool:
        return not self._left and not self.replays.pending

    def stop(self) -> None:
        """Takes no more runs. Those given up stay unacknowledged, for the next member."""
        self._left = 0
        self.replays.withdraw()

    def step(self, timeout: float, *, held_back: bool = False) -> list[Published]:
        follower, paused = self.follower, held_back or not self._left
        busy = follower.runs and not paused and not self.replays.full
        follower.poll(0 if busy else timeout, paused=paused or len(follower.runs) >= _WAITING_RUNS)
        if follower.assignments != self._assignments:
            # Another member may have got further than it had committed.
            self._settled.refresh()
            self._assignments = follower.assignments
        while follower.runs and self._left and not held_back and not self.replays.full:
            assembled = follower.runs.popleft()
            source = BaselineOffsets(
                assembled.partition, assembled.first_offset, assembled.last_offset
            )
            self._offer(assembled.run, source)
        published = self.replays.step(0)
        for attempt in published:
            self._acknowledge(attempt.baseline)
        return published

    def _offer(self, run: Run, source: BaselineOffsets) -> None:
        plan = self.replays.plan
        if plan.agent is not None:
            # A wrapper that was started on an empty topic takes the first name that arrives.
            self._name = self._name or run.name
        key = _key(run)
        if key in self._in_flight:
            return
        if run.id in self._settled or self._name not in (None, run.name):
            self.follower.acknowledge(run.id)
            return
        if plan.options.system_prompt is not None:
            from replay_engine.replaying.live import preflight

            preflight.check_run(run, plan.options)
        self._left -= 1
        self._in_flight.add(key)
        self.replays.submit(run, source)

    def _acknowledge(self, run: Run) -> None:
        self._in_flight.discard(_key(run))
        if run.ended is not None:
            self._settled.add(run.id)
        if run.ended is not None or (run.id, True) not in self._in_flight:
            self.follower.acknowledge(run.id)


def _key(run: Run) -> tuple[str, bool]:
    """A run that was closed as idle comes a second time if it ends after all."""
    return run.id, run.ended is not None
