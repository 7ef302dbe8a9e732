"""A call of a tool that a framework makes, as one step. What all the adapters have in common."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from replay_engine.calls import Outcome, ToolInvocation
from replay_engine.capture.boundary import current_scope, entered, scope_variable
from replay_engine.capture.finalizers import setting
from replay_engine.capture.frameworks.classes import innermost, named_by
from replay_engine.capture.invoking import Form, ainvoke, invoke
from replay_engine.capture.reraising import restore_error
from replay_engine.capture.restoring import is_restorable, restore
from replay_engine.capture.signatures import is_context, name_of
from replay_engine.capture.tools import ToolSpec, already_a_step, tool_spec
from replay_engine.capture.values import store
from replay_engine.stored import Stored


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class ToolCall:
    """One call. Whatever could fail or be slow is a function, called only if it is needed."""

    name: str
    arguments: Callable[[], Mapping[str, Any]]
    functions: Sequence[Any] = ()
    """The user's code behind the tool. It may carry `@tool` or `@agent`."""
    classes: Callable[[], Iterable[Any]] = tuple
    """The framework's own classes that a result or an exception may hold."""
    shown: Callable[[Any], Any] = _unchanged
    """What the model is shown of a result. Stored instead, if the result cannot be rebuilt."""
    detach: Callable[[Any], Any] = _unchanged
    """Takes out of a result what belongs to this very call, and `attach` puts that back in."""
    attach: Callable[[Any], Any] = _unchanged
    sub_agent: str | None = None
    """The name of the agent that the tool does nothing but run."""
    internal: bool = False
    """The tool is the framework's own, and touches nothing but the agent's state."""

    def make(self, execute: Callable[[], Any]) -> Any:
        def really() -> Any:
            with self._inside():
                return execute()

        return invoke(self._describe, really, self._form())

    async def amake(self, execute: Callable[[], Awaitable[Any]]) -> Any:
        async def really() -> Any:
            with self._inside():
                return await execute()

        return await ainvoke(self._describe, really, self._form())

    @cached_property
    def spec(self) -> ToolSpec:
        for function in self.functions:
            if declared := tool_spec(function):
                # The name that the model knows, unless `@tool` was given another.
                renamed = declared.name != name_of(function)
                return declared if renamed else replace(declared, name=self.name)
        agents = [hasattr(function, "__replay_engine_agent__") for function in self.functions]
        if self.sub_agent or self.internal or (agents and all(agents)):
            return ToolSpec(self.name, effect="none", live=True)
        return ToolSpec(self.name)

    def _describe(self) -> ToolInvocation:
        given = self.arguments().items()
        return self.spec.call(
            {k: v for k, v in given if k not in self.spec.omit and not is_context(v)}
        )

    @contextmanager
    def _inside(self) -> Iterator[None]:
        scope = current_scope() if self.sub_agent else None
        within = scope.of_sub_agent(self.sub_agent or "") if scope else scope_variable.get()
        declared = tuple(filter(None, map(tool_spec, self.functions)))
        with entered(within), setting(already_a_step, declared):
            yield

    def _hints(self) -> list[Any]:
        return [*self.classes(), *named_by(self.functions)]

    def _form(self) -> Form[Any]:
        def save(result: Any) -> Outcome:
            stored = store(self.detach(result))
            if not is_restorable(stored, self._hints):
                stored = store(self.detach(self.shown(result)))
            return Outcome(result=stored)

        def load(outcome: Outcome) -> Any:
            stored = outcome.result or Stored()
            return self.attach(restore(stored, self._hints() if stored.types else None))

        return Form(save, load, lambda raised: restore_error(raised, self._hints()))


def module_of(function: Any) -> str:
    """Where a tool's function was written, which tells a framework's own tools from the user's."""
    return str(getattr(innermost(function), "__module__", ""))
