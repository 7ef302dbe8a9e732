"""Captures a framework's sessions, checkpoints and stores. Reads are steps; a replay never writes.

For each storage method an adapter has a planner: a function that takes the method's arguments and
returns a `StorageAccess`, which says what is recorded and what a replay does instead.
"""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from replay_engine.adapters.patch import Around
from replay_engine.calls import ToolInvocation
from replay_engine.capture.boundary import current_state, guarded, in_scope, unless_replaying
from replay_engine.capture.draws import without_start_up_ids
from replay_engine.capture.invocation import PLAIN_CODEC, ResultCodec, ainvoke, codec_for, invoke
from replay_engine.capture.signatures import Signature
from replay_engine.capture.values.encode import store
from replay_engine.finalizers import context_value
from replay_engine.jsontext import dumps, with_texts
from replay_engine.stored import Stored

_T = TypeVar("_T")

within_storage: ContextVar[bool] = ContextVar("replay_engine_storage", default=False)
"""True inside a storage call. Stores call their own methods and other stores: those pass through.
"""


@dataclass(frozen=True, slots=True)
class StorageAccess:
    """How to capture one call of a storage method. By default a replay skips the call."""

    step: ToolInvocation | None = None
    """The step to record, for a read of data from before the run."""
    codec: ResultCodec[Any] = PLAIN_CODEC
    in_replay: Callable[[], Any] = lambda: None
    """What a replay calls instead of the real method, if there is no `step` or it is `live`."""
    on_result: Callable[[Any], None] = lambda _: None
    """Is called with the result, whether real or replayed."""

    def make(self, real: Callable[[], Any]) -> Any:
        def really() -> Any:
            with context_value(within_storage, True):
                return (
                    unless_replaying(unrecorded, self.in_replay)()
                    if self._uses_in_replay
                    else real()
                )

        def unrecorded() -> Any:
            # A replay does not make this call, so the HTTP behind it must be no step.
            with in_scope(None):
                return real()

        step = self.step
        result = invoke(lambda: step, really, self.codec) if step else really()
        with guarded():
            self.on_result(result)
        return result

    async def amake(self, real: Callable[[], Awaitable[Any]]) -> Any:
        async def in_replay() -> Any:
            return self.in_replay()

        async def unrecorded() -> Any:
            with in_scope(None):
                return await real()

        async def really() -> Any:
            with context_value(within_storage, True):
                return await (
                    unless_replaying(unrecorded, in_replay) if self._uses_in_replay else real
                )()

        step = self.step
        result = await (ainvoke(lambda: step, really, self.codec) if step else really())
        with guarded():
            self.on_result(result)
        return result

    @property
    def _uses_in_replay(self) -> bool:
        return self.step is None or self.step.live


AccessPlanner: TypeAlias = Callable[..., StorageAccess]
"""Takes the arguments of a storage method, `self` included."""


def value_step(name: str, arguments: Mapping[str, Any], *, live: bool = False) -> ToolInvocation:
    """A recorded value with these arguments, less those that are `None`."""
    given = {key: value for key, value in arguments.items() if value is not None}
    stored = store(given)
    hidden = Stored(with_texts(stored.value, without_start_up_ids), stored.types)
    return ToolInvocation(name, hidden, "value", live=live)


def state_step(name: str, identity: Mapping[str, Any], **options: Any) -> ToolInvocation:
    """A `value_step` that reads state which lasts between turns. `identity` says whose it is."""
    key = f"{name} {dumps(value_step(name, identity).arguments.value)}"
    return replace(value_step(name, {**identity, **options}), state_key=key)


def of_next_object(step: ToolInvocation) -> ToolInvocation:
    """Tells apart objects that have the same identity, by the order in which a run uses them."""
    uses = current_state().get(_ObjectUses)
    uses[step.state_key] += 1
    return replace(step, state_key=f"{step.state_key} {uses[step.state_key]}")


class _ObjectUses(Counter[str | None]):
    """How many objects of each identity a run has used."""


def recorded_read(
    name: str,
    *,
    returns: Callable[[], Any] | None = None,
    identify: Callable[[Any], Mapping[str, Any]] = lambda _: {},
    since: int = 1,
) -> Around:
    """A wrapper for a method, sync or async, that reads a store. Each call is a value step `name`.

    Its arguments are the method's, and what `identify` gives for `self`, such as a session's id.
    The result is rebuilt as the method's annotation says, or from the classes that `returns` gives.
    Leave `since` alone: it is for the adapters that come with replay-engine.
    """

    def around(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        def plan(*args: Any, **kwargs: Any) -> StorageAccess:
            signature = Signature(method)
            given = signature.named(signature.bind(args, kwargs), defaults=False)
            step = replace(value_step(name, {**identify(args[0]), **given}), since=since)
            return StorageAccess(
                step, codec_for(returns or (lambda: signature.annotations.get("return")))
            )

        return planned(plan)(method, *args, **kwargs)

    return around


def skipped_write(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A wrapper for a method, sync or async, that writes to a store. A replay gets `None`."""
    return planned(skipped)(method, *args, **kwargs)


def planned(plan: AccessPlanner) -> Around:
    """A wrapper for a storage method, sync or async."""

    def around(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        how = "amake" if inspect.iscoroutinefunction(method) else "make"
        return _around(plan, how)(method, *args, **kwargs)

    return around


def skipped(*args: Any, **kwargs: Any) -> StorageAccess:
    """The planner for a write that a replay leaves out."""
    return StorageAccess()


def plan_access(plan: AccessPlanner, /, *args: Any, **kwargs: Any) -> StorageAccess:
    """Calls a planner. If that fails while recording, the storage call goes ahead unrecorded."""
    with guarded():
        return plan(*args, **kwargs)
    return StorageAccess()


def storage_wrappers(plans: Mapping[str, AccessPlanner]) -> dict[str, Around]:
    """Wrappers for `wrap_subclasses`, for each method and its async form: `get` and `aget`."""
    arounds: dict[str, Around] = {}
    for name, plan in plans.items():
        arounds[name], arounds[f"a{name}"] = _around(plan, "make"), _around(plan, "amake")
    return arounds


def state_of_store(storage: Any, make: Callable[[], _T]) -> _T:
    """The active run's state for one store, created by `make` on first use."""
    known: _T = current_state().get(_Stores).setdefault(id(storage), (storage, make()))[1]
    return known


class _Stores(dict[int, tuple[Any, Any]]):
    """Each store of a run and its state, by `id`. Holding the store keeps that `id` from reuse."""


def _around(plan: AccessPlanner, how: str) -> Around:
    def around(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if within_storage.get():
            return method(*args, **kwargs)
        return getattr(plan_access(plan, *args, **kwargs), how)(lambda: method(*args, **kwargs))

    return around
