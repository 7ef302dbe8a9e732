"""The state that one turn of a replayed conversation leaves for the next: `--conversations`.

A recording has a step for each read of a checkpoint, a session or tracked state. An adapter gives
that step a `state_key`, and tells `RunState.leave_state` what the same read would return from now
on. The replay of the next turn answers the step with that, in place of the recorded answer.
"""

from collections.abc import Callable
from copy import deepcopy

from replay_engine.stored import Stored


class CarriedState:
    """What a turn inherits and what it leaves. `for_next_turn` can be sent to a worker."""

    def __init__(self) -> None:
        self._values: dict[str, Stored] = {}
        self._readers: dict[str, Callable[[], Stored]] = {}
        self._recorded_before: dict[str, Stored] = {}
        self._recorded_now: dict[str, Stored] = {}

    def for_next_turn(self) -> "CarriedState":
        """A copy with what has been frozen, and nothing of the candidate's objects."""
        following = CarriedState()
        following._values = dict(self._values)
        following._recorded_before = self._recorded_before | self._recorded_now
        return following

    def leave(self, key: str, read: Callable[[], Stored]) -> None:
        self._readers[key] = read

    def get(self, key: str) -> Stored | None:
        """A copy of the state as it is now, or `None` if no turn has left any under this key."""
        value = self._readers[key]() if key in self._readers else self._values.get(key)
        return deepcopy(value)

    def starts_afresh(self, key: str, recorded: Stored, *, changed: bool) -> bool:
        """Whether the recorded agent kept this state for one turn only, so that none is carried.

        That shows when a recorded turn has `changed` it, and a later one finds it as it was.
        """
        if changed:
            self._recorded_now.setdefault(key, recorded)
        return self._recorded_before.get(key) == recorded

    def freeze(self) -> None:
        """Reads all the state once more, before the candidate's objects are released."""
        readers, self._readers = self._readers, {}
        self._values |= {key: read() for key, read in readers.items()}
