"""Keeps `interrupt()` working in a tool whose body a replay does not run."""

import dataclasses
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from replay_engine.adapters.storage import value_step
from replay_engine.calls import Outcome
from replay_engine.capture.boundary import guarded
from replay_engine.capture.invocation import ResultCodec, invoke
from replay_engine.finalizers import context_value

_T = TypeVar("_T")

_SCRATCHPAD = "__pregel_scratchpad"


class InterruptTracker:
    """A context manager around one tool call, which records and replays its use of `interrupt()`.

    The value that a graph is resumed with affects what the tool does, although it is no argument.
    So it is recorded as a step of its own, and a candidate that resumes with another value misses.
    """

    def __init__(self, live: bool) -> None:
        self._live = live
        self._resumed_with: list[Any] = []
        self._asked = 0
        self._ran = False
        self._stack = ExitStack()

    def noting_execution(self, execute: Callable[[], _T]) -> Callable[[], _T]:
        def watched() -> _T:
            self._ran = True
            return execute()

        return watched

    def __enter__(self) -> Self:
        with guarded():
            self._count_if_resumed()
        return self

    def _count_if_resumed(self) -> None:
        variable = sys.modules["langchain_core.runnables.config"].var_child_runnable_config
        config = variable.get() or {}
        scratchpad = config.get("configurable", {}).get(_SCRATCHPAD)
        if scratchpad is None or self._live:
            return
        self._resumed_with = list(scratchpad.resume)
        latest = scratchpad.get_null_resume(False)
        if latest is not None and not any(latest is value for value in self._resumed_with):
            self._resumed_with.append(latest)
        if self._resumed_with:

            def count() -> Any:
                self._asked += 1
                return scratchpad.interrupt_counter()

            counting = {_SCRATCHPAD: dataclasses.replace(scratchpad, interrupt_counter=count)}
            changed = config | {"configurable": config["configurable"] | counting}
            self._stack.enter_context(context_value(variable, changed))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._stack.close()
        errors = sys.modules.get("langgraph.errors")
        if errors is None or not isinstance(error, Exception | None):
            return
        pauses: Any = error.args[0] if error and isinstance(error, errors.GraphInterrupt) else ()
        if self._resumed_with:
            step = value_step("langgraph:resume", {"with": self._resumed_with})
            answered = max(0, self._asked - bool(pauses))
            invoke(lambda: step, lambda: answered, ResultCodec(load=self._use_up))
        if len(pauses) == 1 and not self._ran and hasattr(pauses[0], "value"):
            # Interrupt again, because the candidate's graph resumes by an id of its own making.
            schema = getattr(pauses[0], "response_schema", None)
            _interrupt(pauses[0].value, **({} if schema is None else {"response_schema": schema}))

    def _use_up(self, outcome: Outcome) -> Any:
        """Consumes as many resume values as the tool did, or a later `interrupt()` gets them."""
        for _ in range(0 if self._ran or not outcome.result else outcome.result.value):
            _interrupt(None)


def _interrupt(value: Any, **options: Any) -> None:
    sys.modules["langgraph.types"].interrupt(value, **options)
