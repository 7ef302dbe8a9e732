"""Ready-made recorded values: the time, ids, random numbers, and state that tools change."""

import datetime as dt
import random as _random
import uuid
from collections.abc import Callable
from typing import TypeVar

from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.boundary import current_scope
from replay_engine.capture.invocation import ResultCodec, invoke
from replay_engine.capture.tools import ToolSpec
from replay_engine.capture.tracked_state import TrackedState
from replay_engine.capture.values.encode import store
from replay_engine.stored import STATE_STEP_PREFIX, Stored

_T = TypeVar("_T")


def now(tz: dt.tzinfo = dt.UTC) -> dt.datetime:
    """The time, in UTC unless `tz` says otherwise. A replay gets the recorded one."""
    return _value("now", lambda: dt.datetime.now(dt.UTC)).astimezone(tz)


def uuid4() -> uuid.UUID:
    """A random UUID. A replay gets the recorded one."""
    return _value("uuid4", uuid.uuid4)


def random() -> float:
    """A number from 0 up to 1. A replay gets the recorded one."""
    return _value("random", _random.random)


def track_state(name: str, get: Callable[[], _T], set: Callable[[_T], object]) -> None:
    """Records `get()` now and after each tool that changes it. A replay calls `set` there."""
    if (scope := current_scope()) is None:
        return
    tracked = scope.state.tracked[name] = TrackedState(get, set)

    def save(_: None) -> Outcome:
        return Outcome(result=tracked.change())

    def load(outcome: Outcome) -> None:
        tracked.put(outcome.result or Stored())

    key = STATE_STEP_PREFIX + name
    step = ToolInvocation(key, Stored({}), "value", state_key=key)
    invoke(lambda: step, lambda: None, ResultCodec(save, load))
    scope.state.leave_state(step, lambda: store(get()))


def _value(name: str, make: Callable[[], _T]) -> _T:
    return invoke(lambda: ToolSpec(name, "value").call({}), make)
