"""`@tool`, `@recorded` and `call_tool`: calls whose answers come from outside the agent."""

import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, Literal, TypeVar, cast, overload

from replay_engine.calls import Call, Outcome, ToolInvocation
from replay_engine.capture.boundary import (
    Ticket,
    abegin,
    begin,
    capture_is_active,
    current_scope,
    executing,
    scope_variable,
)
from replay_engine.capture.generators import AsyncGeneratorRunner, YieldedItems, run_generator
from replay_engine.capture.invocation import (
    ResultCodec,
    ainvoke,
    codec_for,
    describe_call,
    failure_outcome,
    invoke,
    replay_answer,
    report_outcome,
)
from replay_engine.capture.project import is_users_class
from replay_engine.capture.signatures import Signature, as_names, is_frameworks, name_of
from replay_engine.capture.values.decode import annotations_of
from replay_engine.capture.values.encode import store_arguments
from replay_engine.errors import UsageError
from replay_engine.schemas import Effect

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

Describe = Callable[[tuple[Any, ...], dict[str, Any]], Callable[[], Call] | None]
"""Takes a call's `args` and `kwargs`. Gives a function that describes it, or `None` for no step."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What `@tool` or `@recorded` declared about a function."""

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

    def call(
        self,
        arguments: object,
        function: Callable[..., Any] | None = None,
        context: Mapping[str, Any] | None = None,
        owner: str | None = None,
    ) -> ToolInvocation:
        stored, attributes = store_arguments(arguments)
        declared = (self.kind, self.effect, self.ignore, self.live)
        return ToolInvocation(
            self.name, stored, *declared, function, context or {}, attributes, owner=owner
        )


_declared_tools: dict[str, ToolSpec] = {}
_functions_by_name: dict[str, set[str]] = {}
"""For each tool that is named after its function, where functions of that name are defined."""
_code_by_name: dict[str, set[CodeType]] = {}
"""For each tool's name, the code of the functions that `@tool` has decorated under it."""
_declared_above: dict[str, ToolSpec] = {}
"""For each `@tool` that stands above a framework's decorator, by the name that the model knows."""
GENERIC_METHODS = ("forward", "_run", "_arun", "run", "arun", "__call__", "call", "execute")

already_a_step: ContextVar[tuple[ToolSpec, ...]] = ContextVar("replay_engine_step", default=())
"""The `@tool` functions whose step a framework's adapter has begun. They must not begin a second.
"""


def declared_tools() -> list[ToolSpec]:
    """Every tool that `@tool` has decorated in this process."""
    return list(_declared_tools.values())


def code_of_tools(name: str) -> frozenset[CodeType]:
    """The code of each function that `@tool` has decorated under this name."""
    return frozenset(_code_by_name.get(name, ()))


def namesake_of(name: str, function: object) -> str | None:
    """Where a tool's function is defined, if another tool in this process has the same name."""
    places = _functions_by_name.get(name, ())
    return _place(function) if len(places) > 1 and _place(function) in places else None


def _place(function: object) -> str:
    qualname = getattr(function, "__qualname__", "").rpartition("<locals>.")[2]
    return f"{getattr(function, '__module__', '')}:{qualname}"


def declared_above(name: str, functions: Iterable[object]) -> ToolSpec | None:
    """What `@tool` declared about a framework's tool that never calls our wrapper."""
    spec = _declared_tools.get(name)
    if spec and any(_place(one) in _functions_by_name.get(name, ()) for one in functions):
        return spec  # The framework's decorator kept the function, and returned it as it was.
    return _declared_above.get(name)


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
        spec = ToolSpec(
            name or name_of(target), "tool", effect, as_names(ignore), live, as_names(omit)
        )
        _declared_tools[spec.name] = spec
        if name is None:
            _functions_by_name.setdefault(spec.name, set()).add(_place(target))
        if inspect.isfunction(original := inspect.unwrap(target)):
            _code_by_name.setdefault(spec.name, set()).add(original.__code__)
        return _wrap_tool(target, spec, spec.omit)

    def decorate(target: Any) -> Any:
        if (known_as := _framework_tool_name(target)) is None:
            return decorator(wrap, target)
        # A wrapper would be no tool to the framework. Its adapter makes the step instead.
        if live:
            raise UsageError(f"Put @tool(live=True) below the framework's decorator of {known_as}.")
        spec = ToolSpec(name or known_as, "tool", effect, as_names(ignore), live, as_names(omit))
        _declared_tools[spec.name] = _declared_above[known_as] = spec
        return target

    return decorate if function is None else decorate(function)


def _framework_tool_name(target: object) -> str | None:
    """The tool's name, if a framework's decorator has made a tool object of the function."""
    kinds = [kind for kind in type(target).__mro__ if "Tool" in kind.__name__]
    kinds = [kind for kind in kinds if not is_users_class(kind)]
    holders = (target, getattr(target, "metadata", None)) if kinds else ()
    names = (getattr(holder, name, None) for holder in holders for name in ("name", "tool_name"))
    if (name := next((one for one in names if isinstance(one, str)), None)) is None:
        return None
    if not any(is_frameworks(kind.__module__) for kind in kinds):
        package = kinds[0].__module__.partition(".")[0]
        raise UsageError(
            f"@tool stands above a decorator of {package}, and would hide the tool {name} from it. "
            "Swap the two: put @tool directly on the function."
        )
    return name


@overload
def recorded(function: _F, /) -> _F: ...
@overload
def recorded(*, name: str | None = None, omit: str | Iterable[str] = ()) -> Callable[[_F], _F]: ...
def recorded(
    function: Any = None, /, *, name: str | None = None, omit: str | Iterable[str] = ()
) -> Any:
    """Records a value from outside that is no decision, such as the user's next message."""

    def wrap(target: Callable[..., Any]) -> Callable[..., Any]:
        return _wrap_tool(target, ToolSpec(name or name_of(target), "value"), omit)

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
    spec = ToolSpec(name, "tool", effect, as_names(ignore))
    result: _T = invoke(
        lambda: _dispatched(spec, arguments, execute), execute, _result_codec(returns, execute)
    )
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
    spec = ToolSpec(name, "tool", effect, as_names(ignore))
    result: _T = await ainvoke(
        lambda: _dispatched(spec, arguments, execute), execute, _result_codec(returns, execute)
    )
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


def _dispatched(spec: ToolSpec, arguments: object, execute: Callable[[], object]) -> Call:
    return replace(spec.call(arguments, execute), dispatched=True)


def _result_codec(returns: Any, execute: Any) -> ResultCodec[Any]:
    return codec_for(
        lambda: returns or annotations_of(getattr(execute, "func", execute)).get("return")
    )


def _wrap_tool(
    function: Callable[..., Any], spec: ToolSpec, omit: str | Iterable[str]
) -> Callable[..., Any]:
    signature = Signature(function, omit)

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Call] | None:
        if not capture_is_active() or any(spec is made for made in already_a_step.get()):
            return None
        return functools.partial(invocation, args, kwargs)

    def invocation(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        bound, owner = signature.bind(args, kwargs), None
        if spec.name in GENERIC_METHODS and args:
            owner = inspect.getattr_static(args[0], "name", None)
        # Defaults are stored too, or a changed one would go unseen.
        named = signature.named(bound, defaults=True)
        context = signature.context(bound)
        return spec.call(named, function, context, owner if isinstance(owner, str) else None)

    codec = codec_for(lambda: signature.annotations.get("return"))
    wrapper = wrap_as_step(function, describe, codec)
    vars(wrapper)["__replay_engine_tool__"] = spec
    return wrapper


def wrap_as_step(
    function: Callable[..., Any], describe: Describe, codec: ResultCodec[Any]
) -> Callable[..., Any]:
    """A function of the same kind, plain, async or generator, whose calls cross the boundary."""
    if inspect.isgeneratorfunction(function):
        return _wrap_generator(function, describe, codec)
    if inspect.isasyncgenfunction(function):
        return _wrap_async_generator(function, describe, codec)
    return _wrap_function(function, describe, codec)


def _wrap_function(
    function: Callable[..., Any], describe: Describe, codec: ResultCodec[Any]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if (description := describe(args, kwargs)) is None:
            return function(*args, **kwargs)
        return invoke(description, lambda: function(*args, **kwargs), codec)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if (description := describe(args, kwargs)) is None:
            return await function(*args, **kwargs)
        return await ainvoke(description, lambda: function(*args, **kwargs), codec)

    return acall if is_async(function) else call


def is_async(function: Any) -> bool:
    """Whether it is a coroutine function, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


class _GeneratorStep:
    """The step of a generator tool that really runs. Its result is the list of what it yields."""

    def __init__(self, ticket: Ticket | None, call: Call | None) -> None:
        self._ticket, self._call = ticket, call
        self.items = YieldedItems()
        self.on_item = self.items.add if ticket else lambda _: None
        self.scope = scope_variable.get()
        if ticket:
            ticket.if_unfinished(lambda: Outcome("abandoned", self.items.stored(), streamed=True))
            with executing(ticket):
                self.scope = current_scope()

    def __enter__(self) -> "_GeneratorStep":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._ticket and self._call:
            ended = Outcome() if error is None else failure_outcome(error)
            report_outcome(
                self._ticket,
                self._call,
                lambda: replace(ended, result=self.items.stored(), streamed=True),
            )


def _replay_items(
    ticket: Ticket, answer: Outcome, codec: ResultCodec[Any]
) -> Generator[Any, Any, None]:
    for item in replay_answer(ticket, replace(answer, error=None), codec) or ():  # noqa: UP028
        yield item  # not `yield from`, for a list cannot be sent to
    if answer.status == "abandoned":
        ticket.cannot_answer("the candidate reads more of it than was recorded")
    if answer.error:
        replay_answer(ticket, answer, codec)


def _wrap_generator(
    function: Callable[..., Any], describe: Describe, codec: ResultCodec[Any]
) -> Callable[..., Any]:
    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        description = describe(args, kwargs)
        call = describe_call(description) if description else None
        ticket = begin(call) if call else None
        if ticket and ticket.answer:
            return (yield from _replay_items(ticket, ticket.answer, codec))
        with _GeneratorStep(ticket, call) as step:
            result = yield from run_generator(function(*args, **kwargs), step.scope, step.on_item)
            return step.items.close(result)

    return generate


def _wrap_async_generator(
    function: Callable[..., Any], describe: Describe, codec: ResultCodec[Any]
) -> Callable[..., Any]:
    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        description = describe(args, kwargs)
        call = describe_call(description) if description else None
        ticket = await abegin(call) if call else None
        if ticket and ticket.answer:
            for item in _replay_items(ticket, ticket.answer, codec):
                yield item
            return
        with _GeneratorStep(ticket, call) as step:
            runner = AsyncGeneratorRunner(function(*args, **kwargs), step.scope, step.on_item)
            while await runner.advance():
                try:
                    runner.send((yield runner.item))
                except BaseException as error:
                    await runner.throw(error)

    return generate


def mark_agent(function: object, name: str) -> None:
    vars(function)["__replay_engine_agent__"] = name


def agent_name(function: object) -> str | None:
    """The name of an `@agent`, or `None` for any other function."""
    return cast(str | None, getattr(function, "__replay_engine_agent__", None))
