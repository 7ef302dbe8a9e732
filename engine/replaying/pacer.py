"""Releases parallel answers in the order in which they finished in the recording.

Without this, an agent that takes results as they complete would see another order in each replay.
Pacing only ever delays an answer, and is disabled once the candidate leaves the recording.
"""

import threading
import time
from collections import deque

from replay_engine.runs.run import Run
from replay_engine.runs.steps import Step

_WAIT_SECONDS = 0.5
_MAX_WAIT_SECONDS = 5.0
_SETTLE_SECONDS = 0.003
"""Time for one answer to reach the agent before the next is released."""


class Pacer:
    """Decides when each recorded answer of one attempt may go. Safe to share between threads."""

    def __init__(self, baseline: Run) -> None:
        paced = [step for step in baseline.exposed_steps if _is_paced(step)]
        if len({step.branch for step in paced}) < 2:
            paced = []
        self._queue = deque(sorted(paced, key=lambda step: step.answer.seq if step.answer else 0))
        self._waiting = {step.index for step in paced}
        self._last: Step | None = None
        self._released_at = time.monotonic()
        self._lock = threading.RLock()

    def release(self, step: Step, asked_at: float, may_wait: bool) -> bool:
        """Releases the step's answer if it is due, and returns whether it did. Never blocks."""
        if not self._waiting:
            return True
        with self._lock:
            return self._release(step, asked_at, may_wait)

    def disable(self) -> None:
        """Releases every answer at once from now on."""
        with self._lock:
            self._waiting.clear()

    def _release(self, step: Step, asked_at: float, may_wait: bool) -> bool:
        if step.index not in self._waiting:
            return True
        now = time.monotonic()
        if may_wait:
            ahead = self._ahead_of(step)
            if ahead is not None:
                # The agent may have been idle between the two calls, and may be again.
                idle = max(0, ahead.call.timestamp_us - step.call.timestamp_us) / 1e6
                limit = min(_WAIT_SECONDS + idle, _MAX_WAIT_SECONDS)
                if now - max(asked_at, self._released_at) < limit:
                    return False
                self.disable()
            elif self._last and self._last.branch != step.branch:
                if not self._last.precedes(step) and now - self._released_at < _SETTLE_SECONDS:
                    return False
        self._waiting.discard(step.index)
        self._last, self._released_at = step, now
        return True

    def _ahead_of(self, step: Step) -> Step | None:
        """A step of another branch that finished before this one, and has not been released yet."""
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
    # A stream's recorded end is when the agent finished reading, not when its answer arrived.
    return step.status in ("ok", "failed") and not step.answer.pieces
