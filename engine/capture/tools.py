"""`@tool`, `@recorded` and `call_tool`: calls whose answers come from outside the agent."""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, cast, overload

from replay_engine.calls import Call, Outcome, ToolInvocation
from replay_engine.capture.boundary import (
    Ticket,
    abegin,
    begin,
    current_scope,
    executing,
    scope_variable,
    watching,
)
from replay_engine.capture.generators import AsyncFollower, Items, follow
from replay_engine.capture.invocation import (
    ResultCodec,
    ainvoke,
    answered,
    described,
    failure,
    finish,
    invoke,
    typed,
)
from replay_engine.capture.signatures import Signature, name_of, names
from replay_engine.capture.values.decode import annotations_of
from replay_engine.capture.values.encode import store
from replay_engine.errors import UsageError
from replay_engine.rules import Effect

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

Describe = Callable[[tuple[Any, ...], dict[str, Any]], Callable[[], Call] | None]
"""From a call's arguments to its description, or to `None` if it is no step."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What a decorator declared."""

    name: str
    kind: Literal["tool", "value"] = "tool"
    effect: Effect | None = None
    ignore: tuple[str, ...] = ()
    live: bool = False
    omit: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.effect not in (None, "read", "write", "none"):
            raise UsageError(
                f"The effect of {self.name} is {self.effect!r}. Use 'read', 'write' or 'none'."
            )
        if self.live and self.effect not in ("read", "none"):
            raise UsageError(
                f"{self.name} is live, so a replay really runs it. Give it the effect 'read' or "
                "'none', or drop live=True."
            )

    def call(self, arguments: object) -> ToolInvocation:
        return ToolInvocation(
            self.name, store(arguments), self.kind, self.effect, self.ignore, self.live
        )


_declared_tools: dict[str, ToolSpec] = {}

already_a_step: ContextVar[tuple[ToolSpec, ...]] = ContextVar("replay_engine_step", default=())
"""Tools for which a framework's adapter has begun the step, so that `@tool` begins no other."""


def declared_tools() -> list[ToolSpec]:
    """Every tool that `@tool` has decorated in this process."""
    return list(_declared_tools.values())


def tool_spec(function: object) -> ToolSpec | None:
    """What `@tool` declared about a function, if it decorates it."""
    return cast(ToolSpec | None, getattr(function, "__replay_engine_tool__", None))


@overload
def tool(function: _F, /) -> _F: ...
@overload
def tool(
    *,
    name: str | None = None,
    effect: Effect | None = None,
    ignore: str | Iterable[str] = (),
    omit: str | Iterable[str] = (),
    live: bool = False,
) -> Callable[[_F], _F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    effect: Effect | None = None,
    ignore: str | Iterable[str] = (),
    omit: str | Iterable[str] = (),
    live: bool = False,
) -> Any:
    """Records a tool's arguments and its result or exception. A replay answers it from the log.

    `ignore` lists argument paths that are stored but neither matched nor compared, and `omit`
    arguments that are not stored at all. A `live` tool really runs at replay.
    """

    def wrap(target: Callable[..., Any]) -> Callable[..., Any]:
        spec = ToolSpec(name or name_of(target), "tool", effect, names(ignore), live, names(omit))
        _declared_tools[spec.name] = spec
        return _declared(target, spec, spec.omit)

    return decorator(wrap, function)


@overload
def recorded(function: _F, /) -> _F: ...
@overload
def recorded(*, name: str | None = None, omit: str | Iterable[str] = ()) -> Callable[[_F], _F]: ...
def recorded(
    function: Any = None, /, *, name: str | None = None, omit: str | Iterable[str] = ()
) -> Any:
    """Records a value from outside that is no decision, such as the user's next message."""

    def wrap(target: Callable[..., Any]) -> Callable[..., Any]:
        return _declared(target, ToolSpec(name or name_of(target), "value"), omit)

    return decorator(wrap, function)


def call_tool(
    name: str,
    arguments: Mapping[str, Any],
    execute: Callable[[], _T],
    *,
    effect: Effect | None = None,
    ignore: str | Iterable[str] = (),
    returns: Any = None,
) -> _T:
    """`@tool` for a loop that dispatches by name. `returns` is the result's type, if not JSON."""
    spec = ToolSpec(name, "tool", effect, names(ignore))
    result: _T = invoke(lambda: spec.call(arguments), execute, _returning(returns, execute))
    return result


async def acall_tool(
    name: str,
    arguments: Mapping[str, Any],
    execute: Callable[[], Awaitable[_T]],
    *,
    effect: Effect | None = None,
    ignore: str | Iterable[str] = (),
    returns: Any = None,
) -> _T:
    """`call_tool` for an `execute` that returns an awaitable."""
    spec = ToolSpec(name, "tool", effect, names(ignore))
    result: _T = await ainvoke(lambda: spec.call(arguments), execute, _returning(returns, execute))
    return result


def decorator(wrap: Callable[[Callable[..., Any]], Callable[..., Any]], function: Any) -> Any:
    """Makes `wrap` usable with or without parentheses, and above `@staticmethod` too."""

    def decorate(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not callable(target):
            raise UsageError(f"Only a function can be decorated. To name it, use name={target!r}.")
        wrapper = functools.wraps(target)(wrap(target))
        if not inspect.isroutine(target) or hasattr(target, "cache_clear"):
            methods = (name for name in dir(type(target)) if not name.startswith("_"))
            vars(wrapper).update(
                {n: getattr(target, n) for n in methods if callable(getattr(type(target), n))}
            )
        return wrapper

    return decorate if function is None else decorate(function)


def _returning(returns: Any, execute: Any) -> ResultCodec[Any]:
    return typed(lambda: returns or annotations_of(getattr(execute, "func", execute)).get("return"))


def _declared(
    function: Callable[..., Any], spec: ToolSpec, omit: str | Iterable[str]
) -> Callable[..., Any]:
    signature = Signature(function, omit)

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Call] | None:
        if not watching() or any(spec is made for made in already_a_step.get()):
            return None
        # Defaults are stored too, or a changed one would go unseen.
        return lambda: spec.call(signature.named(signature.bind(args, kwargs), defaults=True))

    form = typed(lambda: signature.annotations.get("return"))
    if inspect.isgeneratorfunction(function):
        wrapper = _generator(function, describe, form)
    elif inspect.isasyncgenfunction(function):
        wrapper = _async_generator(function, describe, form)
    else:
        wrapper = _function(function, describe, form)
    vars(wrapper)["__replay_engine_tool__"] = spec
    return wrapper


def _function(
    function: Callable[..., Any], describe: Describe, form: ResultCodec[Any]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if (description := describe(args, kwargs)) is None:
            return function(*args, **kwargs)
        return invoke(description, lambda: function(*args, **kwargs), form)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (description := describe(args, kwargs)) is None:
            return await function(*args, **kwargs)
        return await ainvoke(description, lambda: function(*args, **kwargs), form)

    return acall if is_async(function) else call


def is_async(function: Any) -> bool:
    """Whether it is a coroutine function, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


class _Streamed:
    """A generator tool that really runs. Its result is the list of what it yielded."""

    def __init__(self, ticket: Ticket | None, call: Call | None) -> None:
        self._ticket, self._call = ticket, call
        self.items = Items()
        self.seen = self.items.add if ticket else lambda _: None
        self.scope = scope_variable.get()
        if ticket:
            ticket.if_unfinished(lambda: Outcome("abandoned", self.items.stored(), streamed=True))
            with executing(ticket):
                self.scope = current_scope()

    def __enter__(self) -> "_Streamed":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._ticket and self._call:
            ended = Outcome() if error is None else failure(error)
            finish(
                self._ticket,
                self._call,
                lambda: replace(ended, result=self.items.stored(), streamed=True),
            )


def _replayed(ticket: Ticket, answer: Outcome, form: ResultCodec[Any]) -> Generator[Any, Any, None]:
    for item in answered(ticket, replace(answer, error=None), form) or ():  # noqa: UP028
        yield item  # not `yield from`, for a list cannot be sent to
    if answer.status == "abandoned":
        ticket.cannot_answer("the candidate reads more of it than was recorded")
    if answer.error:
        answered(ticket, answer, form)


def _generator(
    function: Callable[..., Any], describe: Describe, form: ResultCodec[Any]
) -> Callable[..., Any]:
    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        description = describe(args, kwargs)
        call = described(description) if description else None
        ticket = begin(call) if call else None
        if ticket and ticket.answer:
            return (yield from _replayed(ticket, ticket.answer, form))
        with _Streamed(ticket, call) as step:
            result = yield from follow(function(*args, **kwargs), step.scope, step.seen)
            return step.items.close(result)

    return generate


def _async_generator(
    function: Callable[..., Any], describe: Describe, form: ResultCodec[Any]
) -> Callable[..., Any]:
    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        description = describe(args, kwargs)
        call = described(description) if description else None
        ticket = await abegin(call) if call else None
        if ticket and ticket.answer:
            for item in _replayed(ticket, ticket.answer, form):
                yield item
            return
        with _Streamed(ticket, call) as step:
            follower = AsyncFollower(function(*args, **kwargs), step.scope, step.seen)
            while await follower.advance():
                try:
                    follower.send((yield follower.item))
                except BaseException as error:
                    await follower.throw(error)

    return generate
