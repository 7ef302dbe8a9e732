"""Makes one step of a tool call that a framework performs. All framework adapters share this.

`as_step` wraps the user's function. Where a framework hides that function, describe the call:

    call = FrameworkToolCall(name, lambda: arguments, [user_function])
    result = call.make(lambda: original(**arguments))
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.boundary import current_scope, guarded, in_scope, scope_variable
from replay_engine.capture.invocation import ResultCodec, ainvoke, invoke
from replay_engine.capture.signatures import Signature, is_context, is_frameworks, name_of
from replay_engine.capture.source import closure_values, innermost
from replay_engine.capture.tool_state import StateWatch, ToolState
from replay_engine.capture.tools import (
    GENERIC_METHODS,
    ToolSpec,
    agent_name,
    already_a_step,
    declared_above,
    is_async,
    tool_spec,
    wrap_as_step,
)
from replay_engine.capture.values.decode import annotations_of, is_restorable, restore
from replay_engine.capture.values.encode import store
from replay_engine.capture.values.exceptions import restore_error
from replay_engine.finalizers import context_value
from replay_engine.stored import Stored

_CALLEE_DEPTH = 3
"""How many calls deep `classes_named_by` looks."""

_answered_tool: ContextVar[str | None] = ContextVar("replay_engine_answered_tool", default=None)
"""The name of the tool that is running, unless a replay would run it too."""


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class FrameworkToolCall:
    """Describes one call. Whatever could fail or be slow is a function, called only when needed."""

    name: str
    arguments: Callable[[], Mapping[str, Any]]
    functions: Sequence[Any] = ()
    """The user's code behind the tool. It may carry `@tool` or `@agent`."""
    running: int = 0
    """The index in `functions` of the one that this call runs."""
    context: Callable[[], Mapping[str, Any]] = dict
    """What the framework injects, for `ToolInvocation.context`."""
    classes: Callable[[], Iterable[Any]] = tuple
    """The framework's own classes that a result or an exception may hold."""
    shown: Callable[[Any], Any] = _unchanged
    """Converts a result to what the model is shown. That is stored if the result cannot be rebuilt.
    """
    detach: Callable[[Any], Any] = _unchanged
    """Removes from a result what ties it to this call, such as its id. `attach` puts that back."""
    attach: Callable[[Any], Any] = _unchanged
    sub_agent: str | None = None
    """If the tool only runs another agent, that agent's name. Such a tool really runs in a replay.
    """
    internal: bool = False
    """The tool is the framework's own, and touches nothing but the agent's state."""
    state: Mapping[str, ToolState] = field(default_factory=dict)
    """What the tool may change, by name. A replay repeats its changes."""
    since: int = 1
    """See `ToolInvocation.since`."""
    named_as_declared: bool = False
    """A function with `@tool` gives the step its own name, and not the one that the model knows."""

    def make(self, execute: Callable[[], Any]) -> Any:
        """Runs `execute` as the step, or returns its recorded result."""

        def really() -> Any:
            with self._inside():
                return execute()

        return execute() if self._is_inner_layer else invoke(self.describe, really, self.codec)

    async def amake(self, execute: Callable[[], Awaitable[Any]]) -> Any:
        async def really() -> Any:
            with self._inside():
                return await execute()

        return await (
            execute() if self._is_inner_layer else ainvoke(self.describe, really, self.codec)
        )

    @property
    def _is_inner_layer(self) -> bool:
        """Whether the step has begun already, as when one framework's tool wraps another's."""
        return _answered_tool.get() == self.name

    @cached_property
    def spec(self) -> ToolSpec:
        """What the user's `@tool` declared, or else the defaults for this kind of tool."""
        for function in self.functions:
            if declared := tool_spec(function):
                # The name that the model knows, unless `@tool` was given another.
                renamed = declared.name != name_of(function) or self.named_as_declared
                return declared if renamed else replace(declared, name=self.name)
        if declared := declared_above(self.name, self.functions):
            return declared
        agents = [agent_name(function) is not None for function in self.functions]
        if self.sub_agent or self.internal or (agents and all(agents)):
            return ToolSpec(self.name, effect="none", live=True)
        return ToolSpec(self.name)

    def describe(self) -> ToolInvocation:
        given = self.arguments().items()
        call = self.spec.call(
            {k: v for k, v in given if k not in self.spec.omit and not is_context(v)},
            self._body(),
            self._context(),
            self.name if self.spec.name in GENERIC_METHODS and self.named_as_declared else None,
        )
        is_declared = any(map(tool_spec, self.functions))
        return call if is_declared else replace(call, since=self.since)

    def _context(self) -> dict[str, Any]:
        omitted = self.spec.omit
        names = inspect.signature(self.functions[0]).parameters if omitted else ()
        # A context is passed by position, so any omitted parameter that is no argument may be it.
        if any(name in names and name not in self.arguments() for name in omitted):
            return {}
        return {name: value for name, value in self.context().items() if name not in omitted}

    def _body(self) -> Callable[..., Any] | None:
        """The function that this call runs, unless the framework wrote it."""
        body = innermost(self.functions[self.running]) if self.functions else None
        return None if is_frameworks(module_of(body)) else body

    @contextmanager
    def _inside(self) -> Iterator[None]:
        scope = current_scope() if self.sub_agent else None
        within = scope.of_sub_agent(self.sub_agent or "") if scope else scope_variable.get()
        declared = tuple(filter(None, map(tool_spec, self.functions)))
        if self.codec.watch:
            with guarded():
                self.codec.watch.start()
        answered = context_value(_answered_tool, None if self.spec.live else self.name)
        with in_scope(within), context_value(already_a_step, declared), answered:
            yield

    def _hints(self) -> list[Any]:
        return [*self.classes(), *classes_named_by(self.functions)]

    @cached_property
    def codec(self) -> ResultCodec[Any]:
        def save(result: Any) -> Outcome:
            stored = store(self.detach(result))
            if not is_restorable(stored, self._hints):
                stored = store(self.detach(self.shown(result)))
            return Outcome(result=stored)

        def load(outcome: Outcome) -> Any:
            stored = outcome.result or Stored()
            return self.attach(restore(stored, self._hints() if stored.types else None))

        watch = StateWatch(self.state, self._hints) if self.state and not self.spec.live else None
        return ResultCodec(save, load, lambda raised: restore_error(raised, self._hints()), watch)


def as_step(
    name: str,
    function: Callable[..., Any],
    *,
    state: Callable[[Mapping[str, Any]], Mapping[str, ToolState]] = lambda _: {},
    injected: Iterable[str] = (),
    classes: Callable[[], Iterable[Any]] = tuple,
    shown: Callable[[Any], Any] = _unchanged,
    sub_agent: str | None = None,
    internal: bool = False,
    since: int = 1,
) -> Callable[..., Any]:
    """Wraps a tool's function, of any kind, so that each call is a step that a replay answers.

    `name` is what the model calls the tool. `injected` lists the parameters that the framework
    fills in, which are not stored. `state` takes the call's arguments, those included, and gives
    what the tool may change. `classes` gives the framework's classes that a result may hold. A
    result that still cannot be rebuilt is stored as `shown(result)`, which should be what the model
    is shown. A tool that only runs a `sub_agent`, or is `internal` to the framework and touches
    nothing, really runs in a replay. Leave `since` alone: it is for the built-in adapters.
    """

    def described(args: tuple[Any, ...], kwargs: dict[str, Any]) -> FrameworkToolCall | None:
        with guarded():
            signature = _signature_of(function)
            bound = signature.bind(args, kwargs)
            states = state({**bound, **kwargs})

            def arguments() -> dict[str, Any]:
                named = signature.named(bound, defaults=True)
                return {key: value for key, value in named.items() if key not in injected}

            return FrameworkToolCall(
                name,
                arguments,
                [function],
                context=lambda: {key: one.get() for key, one in states.items()},
                classes=classes,
                shown=shown,
                sub_agent=sub_agent,
                internal=internal,
                state=states,
                since=since,
                named_as_declared=True,
            )
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        execute, step = functools.partial(function, *args, **kwargs), described(args, kwargs)
        return step.make(execute) if step else execute()

    async def acall(*args: Any, **kwargs: Any) -> Any:
        execute, step = functools.partial(function, *args, **kwargs), described(args, kwargs)
        return await (step.amake(execute) if step else execute())

    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        return functools.wraps(function)(acall if is_async(function) else call)
    if tool_spec(function):
        return function

    def describe(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return (step := described(args, kwargs)) and step.describe

    codec = FrameworkToolCall(name, dict, [function], classes=classes).codec
    return functools.wraps(function)(wrap_as_step(function, describe, codec))


def _signature_of(function: Callable[..., Any]) -> Signature:
    try:
        return Signature(function)
    except ValueError:  # It is built in, and does not say what it takes.
        return Signature(lambda *args, **kwargs: None)


def module_of(function: Any) -> str:
    """Where a tool's function was written, which tells a framework's own tools from the user's."""
    return str(getattr(innermost(function), "__module__", ""))


def classes_named_by(functions: Iterable[Any]) -> list[Any]:
    """The annotations of the functions, then the classes that they and their callees mention.

    Tools and graph nodes often have no annotations, but the classes that they build are still named
    in their bodies. So the code, and never the log, decides which classes a result is rebuilt from.
    """
    found: list[Any] = []
    seen: set[int] = set()
    level = list(functions)
    for _ in range(_CALLEE_DEPTH + 1):
        mentioned: list[Any] = []
        for value in map(innermost, level):
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, type):
                found.append(value)
            elif isinstance(value, FunctionType):
                found += annotations_of(value).values()
                mentioned += _mentioned(value)
            elif type(value).__module__ == "langchain.agents.structured_output":
                # An agent's state does not declare the class of its structured response.
                found.append(getattr(value, "schema", None))
        level = mentioned
    return found


def _mentioned(function: FunctionType) -> Iterator[Any]:
    yield from closure_values(function)
    names = sorted(_names(function.__code__))
    for name in names:
        value = function.__globals__.get(name)
        if isinstance(value, ModuleType):
            yield from (vars(value)[member] for member in names if member in vars(value))
        elif value is not None:
            yield value


def _names(code: CodeType) -> set[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)
