"""Notes which parallel steps finish together, so that a replay can hand them out together.

`asyncio.wait` wakes two turns of the event loop after a task has finished, and returns every task
that is done by then.
"""

import sys
from typing import Any

from replay_engine.capture.boundary import on_event_loop


class TurnWatch:
    """Groups the steps of one run that finish within two turns of the same loop."""

    def __init__(self) -> None:
        self._open: dict[int, list[int]] = {}
        self._groups: list[list[int]] = []

    def note_finished(self, step: int) -> None:
        if not on_event_loop():
            return
        loop: Any = sys.modules["asyncio"].get_running_loop()
        if (group := self._open.get(id(loop))) is None:
            self._groups.append(group := self._open.setdefault(id(loop), []))
            loop.call_soon(loop.call_soon, self._open.pop, id(loop), None)
        group.append(step)

    def groups(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(group) for group in list(self._groups) if len(group) > 1)
