"""A framework's own storage: what a run reads from it is a step, and a replay writes nothing."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from replay_engine.adapters.patch import Around, guarded
from replay_engine.calls import ToolInvocation
from replay_engine.capture.boundary import current_state, for_real
from replay_engine.capture.invocation import PLAIN, ResultCodec, ainvoke, invoke
from replay_engine.capture.values.encode import store
from replay_engine.finalizers import setting

_T = TypeVar("_T")

within_storage: ContextVar[bool] = ContextVar("replay_engine_storage", default=False)
"""One method of a store is often built on another, and one store on another."""


@dataclass(frozen=True, slots=True)
class StorageAccess:
    """One use of storage. With neither a `step` nor a `stand_in`, a replay skips it."""

    step: ToolInvocation | None = None
    form: ResultCodec[Any] = PLAIN
    stand_in: Callable[[], Any] = lambda: None
    """What a replay does instead, where there is no step or the step is live."""
    then: Callable[[Any], None] = lambda _: None
    """Is shown the result, wherever it came from."""

    def make(self, real: Callable[[], Any]) -> Any:
        def really() -> Any:
            with setting(within_storage, True):
                return for_real(real, self.stand_in)() if self._is_local else real()

        step = self.step
        result = invoke(lambda: step, really, self.form) if step else really()
        with guarded():
            self.then(result)
        return result

    async def amake(self, real: Callable[[], Awaitable[Any]]) -> Any:
        async def stand_in() -> Any:
            return self.stand_in()

        async def really() -> Any:
            with setting(within_storage, True):
                return await (for_real(real, stand_in) if self._is_local else real)()

        step = self.step
        result = await (ainvoke(lambda: step, really, self.form) if step else really())
        with guarded():
            self.then(result)
        return result

    @property
    def _is_local(self) -> bool:
        return self.step is None or self.step.live


AccessPlanner: TypeAlias = Callable[..., StorageAccess]
"""Takes the arguments of the method that it is for, `self` included."""


def value_step(name: str, arguments: Mapping[str, Any], *, live: bool = False) -> ToolInvocation:
    given = {key: value for key, value in arguments.items() if value is not None}
    return ToolInvocation(name, store(given), "value", live=live)


def skipped(*args: Any, **kwargs: Any) -> StorageAccess:
    return StorageAccess()


def planned(plan: AccessPlanner, /, *args: Any, **kwargs: Any) -> StorageAccess:
    with guarded():
        return plan(*args, **kwargs)
    return StorageAccess()


def intercepting(plans: Mapping[str, AccessPlanner]) -> dict[str, Around]:
    """For `wrap_everywhere`: each method, and its asynchronous twin with an `a` before the name."""
    arounds: dict[str, Around] = {}
    for name, plan in plans.items():
        arounds[name], arounds[f"a{name}"] = _around(plan, "make"), _around(plan, "amake")
    return arounds


def for_this_run(storage: Any, make: Callable[[], _T]) -> _T:
    """What the active run knows of one store. Outside a run, nothing is kept."""
    known: _T = current_state().get(_Stores).setdefault(id(storage), (storage, make()))[1]
    return known


class _Stores(dict[int, tuple[Any, Any]]):
    """Each store of a run and its state, by `id`. Holding the store keeps that `id` from reuse."""


def _around(plan: AccessPlanner, how: str) -> Around:
    def around(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if within_storage.get():
            return method(*args, **kwargs)
        return getattr(planned(plan, *args, **kwargs), how)(lambda: method(*args, **kwargs))

    return around
