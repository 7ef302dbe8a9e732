"""The cap on live model calls."""

import threading
from typing import Protocol


class Budget(Protocol):
    """Asked before every request to a model, retries and the built-in judge's included."""

    def take(self) -> bool:
        """Claims one call. False once none is left. Safe to call from any thread."""


class CallBudget:
    """Counts calls in one process. Workers share it by asking their parent."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.used = 0
        self._lock = threading.Lock()

    def take(self) -> bool:
        with self._lock:
            if self.limit is not None and self.used >= self.limit:
                return False
            self.used += 1
            return True


class CountedBudget:
    """Counts the calls that one user takes from a shared budget, if there is any."""

    def __init__(self, shared: Budget | None) -> None:
        self._shared = shared
        self._own = CallBudget()

    @property
    def used(self) -> int:
        return self._own.used

    def take(self) -> bool:
        return (self._shared is None or self._shared.take()) and self._own.take()
