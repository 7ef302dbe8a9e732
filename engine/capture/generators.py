"""Runs an agent's or a tool's generator inside its run, and collects what it yields.

The run's scope is active only while the generator's own code runs. Between two items the caller's
code runs, which is not part of the run.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar

from replay_engine.capture.boundary import Scope, in_scope
from replay_engine.capture.values.encode import store
from replay_engine.jsontext import dumps
from replay_engine.stored import MAX_VALUE_BYTES, OPAQUE, TOO_LARGE, Stored

_T = TypeVar("_T")


class YieldedItems:
    """The items that a generator has yielded, each stored at the moment of its yield."""

    def __init__(self, snapshot: Callable[[object], Stored] = store) -> None:
        self._snapshot = snapshot
        self._values: list[Any] = []
        self._types: dict[str, str] = {}
        self._size = 0

    def close(self, returned: _T) -> _T:
        """Takes the generator's return value. One that is not `None` is marked as not stored."""
        if returned is not None:
            self._types[""] = f"{OPAQUE}a generator's return value"
        return returned

    def add(self, item: object) -> None:
        if self._size > MAX_VALUE_BYTES:
            return
        stored = self._snapshot(item)
        self._size += len(dumps(stored.value))
        if self._size > MAX_VALUE_BYTES:
            self._values, self._types = [], {"": f"{OPAQUE}a stream {TOO_LARGE}"}
            return
        self._types |= {f"/{len(self._values)}{path}": tag for path, tag in stored.types.items()}
        self._values.append(stored.value)

    def __len__(self) -> int:
        return len(self._values)

    def stored(self) -> Stored:
        return Stored(list(self._values), dict(self._types))


def run_generator(
    generator: Generator[Any, Any, Any], scope: Scope | None, on_item: Callable[[Any], None]
) -> Generator[Any, Any, Any]:
    """Like `yield from generator`, but inside `scope`, and passing each item to `on_item`."""
    resume: Callable[[Any], Any] = generator.send
    given: Any = None
    while True:
        try:
            with in_scope(scope):
                item = resume(given)
        except StopIteration as stop:
            return stop.value
        on_item(item)
        try:
            resume, given = generator.send, (yield item)
        except GeneratorExit:
            with in_scope(scope):
                generator.close()
            raise
        except BaseException as error:
            resume, given = generator.throw, error


class AsyncGeneratorRunner:
    """`run_generator` for an async generator. With no `yield from`, the caller does the yielding:

    while await runner.advance():
        try:
            runner.send((yield runner.item))
        except BaseException as error:
            await runner.throw(error)
    """

    item: Any = None

    def __init__(
        self,
        generator: AsyncGenerator[Any, Any],
        scope: Scope | None,
        on_item: Callable[[Any], None],
    ) -> None:
        self._generator, self._scope, self._on_item = generator, scope, on_item
        self.send(None)

    async def advance(self) -> bool:
        try:
            with in_scope(self._scope):
                self.item = await self._resume(self._given)
        except StopAsyncIteration:
            return False
        self._on_item(self.item)
        return True

    def send(self, value: Any) -> None:
        self._resume: Callable[[Any], Awaitable[Any]] = self._generator.asend
        self._given = value

    async def throw(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            with in_scope(self._scope):
                await self._generator.aclose()
            raise error
        self._resume, self._given = self._generator.athrow, error
