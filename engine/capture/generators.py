"""Runs a generator inside a scope, and only while it runs: between items its caller does."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar

from replay_engine.capture.boundary import Scope, entered
from replay_engine.capture.values.encode import store
from replay_engine.jsontext import dumps
from replay_engine.stored import MAX_VALUE_BYTES, OPAQUE, TOO_LARGE, Stored

_T = TypeVar("_T")


class Items:
    """What a generator has yielded, each as it was then."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._types: dict[str, str] = {}
        self._size = 0

    def close(self, returned: _T) -> _T:
        """Notes what the generator returned, which has no place in the list."""
        if returned is not None:
            self._types[""] = f"{OPAQUE}a generator's return value"
        return returned

    def add(self, item: object) -> None:
        if self._size > MAX_VALUE_BYTES:
            return
        stored = store(item)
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


def follow(
    generator: Generator[Any, Any, Any], scope: Scope | None, seen: Callable[[Any], None]
) -> Generator[Any, Any, Any]:
    """`yield from generator`, showing `seen` each item."""
    resume: Callable[[Any], Any] = generator.send
    given: Any = None
    while True:
        try:
            with entered(scope):
                item = resume(given)
        except StopIteration as stop:
            return stop.value
        seen(item)
        try:
            resume, given = generator.send, (yield item)
        except GeneratorExit:
            with entered(scope):
                generator.close()
            raise
        except BaseException as error:
            resume, given = generator.throw, error


class AsyncFollower:
    """The same for an async generator, which has no `yield from`. Its wrapper does the yielding.

    while await follower.advance():
        try:
            follower.send((yield follower.item))
        except BaseException as error:
            await follower.throw(error)
    """

    item: Any = None

    def __init__(
        self, generator: AsyncGenerator[Any, Any], scope: Scope | None, seen: Callable[[Any], None]
    ) -> None:
        self._generator, self._scope, self._seen = generator, scope, seen
        self.send(None)

    async def advance(self) -> bool:
        try:
            with entered(self._scope):
                self.item = await self._resume(self._given)
        except StopAsyncIteration:
            return False
        self._seen(self.item)
        return True

    def send(self, value: Any) -> None:
        self._resume: Callable[[Any], Awaitable[Any]] = self._generator.asend
        self._given = value

    async def throw(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            with entered(self._scope):
                await self._generator.aclose()
            raise error
        self._resume, self._given = self._generator.athrow, error
