"""The state behind `track_state`: recorded after each tool, and set again in a replay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from replay_engine.capture.boundary import Scope
from replay_engine.capture.values.decode import annotations_of, restore
from replay_engine.capture.values.encode import store
from replay_engine.jsontext import dumps
from replay_engine.stored import Stored


@dataclass(slots=True)
class TrackedState:
    """The user's getter and setter for one piece of state, and the JSON that it last had."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    last: str = ""

    def change(self) -> Stored | None:
        """The current state if it has changed since the last call, or else `None`."""
        now = store(self.get())
        text, before = dumps(now.to_json()), self.last
        self.last = text
        return None if text == before else now

    def put(self, state: Stored) -> None:
        hints = [*annotations_of(self.get).values(), *annotations_of(self.set).values()]
        self.set(restore(state, hints, like=self.get()))
        self.change()


def changed_state(scope: Scope) -> dict[str, Stored]:
    """The run's tracked state that has changed since it was last checked, by name."""
    changes = ((name, tracked.change()) for name, tracked in list(scope.state.tracked.items()))
    return {name: state for name, state in changes if state is not None}


def apply_state(scope: Scope, states: Mapping[str, Stored]) -> None:
    for name, state in states.items():
        if tracked := scope.state.tracked.get(name):
            tracked.put(state)
