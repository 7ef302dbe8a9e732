"""What a command was asked to replay, and how its work is laid out in processes."""

import os
from dataclasses import dataclass

from replay_engine.options import ReplayOptions
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings

_OFFLINE_TIMEOUT_S = 60.0
_LIVE_TIMEOUT_S = 900.0
_RESENT_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class WorkerLayout:
    processes: int
    slots: int
    """Attempts in flight in one process."""
    limit: int
    """Attempts in flight in all of them."""


@dataclass(frozen=True, slots=True)
class ReplayCommand:
    """The flags of `run` and `consume`. The candidate is `settings.agent`."""

    settings: Settings
    selection: Selection
    options: ReplayOptions
    config: str | None = None
    replay_id: str | None = None
    group: str | None = None
    workers: int | None = None
    concurrency: int | None = None
    timeout: float | None = None
    max_calls: int | None = None
    idle: float = 3600
    break_at: int | None = None
    break_on_divergence: bool = False
    as_json: bool = False
    debug: bool = False

    @property
    def interactive(self) -> bool:
        return self.break_at is not None or self.break_on_divergence

    @property
    def attempt_timeout(self) -> float | None:
        if self.interactive:
            return None
        offline = self.options.mode == "offline"
        return self.timeout or (_OFFLINE_TIMEOUT_S if offline else _LIVE_TIMEOUT_S)

    def layout(self, cores: int | None = None) -> WorkerLayout:
        """A live attempt mostly waits, so workers beyond the cores share a process."""
        workers = self.workers or 1
        if self.interactive:
            return WorkerLayout(1, 1, 1)
        if self.concurrency is not None:
            return WorkerLayout(workers, self.concurrency, workers * self.concurrency)
        if self.options.mode == "offline":
            return WorkerLayout(workers, 1, workers)
        if self.workers is None and self.settings.agent is None:
            workers = _RESENT_AT_ONCE
            cores = 1
        processes = min(workers, cores or _cores())
        return WorkerLayout(processes, -(-workers // processes), workers)


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
