"""Hands out parallel answers in the order in which they finished in the recording.

An agent that takes results as they complete would otherwise see another order in each replay.
This only ever delays an answer, and it gives up for good once the candidate proves different.
"""

import time
from collections import deque

from replay_engine.runs.run import Run
from replay_engine.runs.steps import Step

_PATIENCE_SECONDS = 0.5
_MAX_WAIT_SECONDS = 5.0
_SETTLE_SECONDS = 0.003
"""Time for one answer to reach the agent before the next is let go."""


class Pacer:
    """Not thread-safe."""

    def __init__(self, baseline: Run) -> None:
        paced = [step for step in baseline.exposed_steps if _is_paced(step)]
        if len({step.branch for step in paced}) < 2:
            paced = []
        self._queue = deque(sorted(paced, key=lambda step: step.answer.seq if step.answer else 0))
        self._waiting = {step.index for step in paced}
        self._last: Step | None = None
        self._moved = time.monotonic()

    def ready(self, step: Step, asked: float, may_wait: bool) -> bool:
        """Whether the step's answer, asked for at `asked`, may go now. If so, it has gone."""
        if step.index not in self._waiting:
            return True
        now = time.monotonic()
        if may_wait:
            ahead = self._ahead_of(step)
            if ahead is not None:
                # The agent may have been idle between the two calls, and may be again.
                idle = max(0, ahead.call.timestamp_us - step.call.timestamp_us) / 1e6
                limit = min(_PATIENCE_SECONDS + idle, _MAX_WAIT_SECONDS)
                if now - max(asked, self._moved) < limit:
                    return False
                self.stop()
            elif self._last and self._last.branch != step.branch:
                if not self._last.precedes(step) and now - self._moved < _SETTLE_SECONDS:
                    return False
        self._waiting.discard(step.index)
        self._last, self._moved = step, now
        return True

    def stop(self) -> None:
        self._waiting.clear()

    def _ahead_of(self, step: Step) -> Step | None:
        while self._queue[0].index not in self._waiting:
            self._queue.popleft()
        for other in self._queue:
            if other is step:
                break
            if other.index in self._waiting and other.branch != step.branch:
                return other
        return None


def _is_paced(step: Step) -> bool:
    if step.kind == "value" or step.call.live or step.answer is None:
        return False
    # A stream ends when the agent has read it, which is after it got it.
    return step.status in ("ok", "failed") and not step.answer.pieces
