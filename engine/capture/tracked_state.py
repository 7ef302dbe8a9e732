"""State that tools change: recorded after each tool, and set again when the log answers it."""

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
    get: Callable[[], Any]
    set: Callable[[Any], object]
    last: str = ""

    def change(self) -> Stored | None:
        """The state, if it differs from when it was last looked at."""
        now = store(self.get())
        text, before = dumps(now.to_json()), self.last
        self.last = text
        return None if text == before else now

    def put(self, state: Stored) -> None:
        hints = [*annotations_of(self.get).values(), *annotations_of(self.set).values()]
        self.set(restore(state, hints, like=self.get()))
        self.change()


def changed_state(scope: Scope) -> dict[str, Stored]:
    changes = ((name, tracked.change()) for name, tracked in list(scope.state.tracked.items()))
    return {name: state for name, state in changes if state is not None}


def apply_state(scope: Scope, states: Mapping[str, Stored]) -> None:
    for name, state in states.items():
        if tracked := scope.state.tracked.get(name):
            tracked.put(state)
