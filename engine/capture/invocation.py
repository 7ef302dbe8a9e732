"""Takes a call of Python code across the boundary. Decorators and framework adapters share it."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from types import CoroutineType
from typing import Any, Generic, NoReturn, TypeVar, cast

from replay_engine.calls import Call, Outcome, ToolInvocation
from replay_engine.capture.boundary import (
    Ticket,
    abegin,
    begin,
    current_scope,
    executing,
    on_event_loop,
    scope_variable,
    watching,
)
from replay_engine.capture.tracked_state import apply_state, changed_state
from replay_engine.capture.values.decode import UnfaithfulError, restore
from replay_engine.capture.values.encode import store, store_error
from replay_engine.capture.values.exceptions import restore_error
from replay_engine.errors import ReplayStopped
from replay_engine.finalizers import collecting
from replay_engine.stored import AWAITED, Raised, Stored

_T = TypeVar("_T")


def _as_outcome(result: object) -> Outcome:
    return Outcome(result=store(result))


def _from_outcome(outcome: Outcome) -> Any:
    return restore(outcome.result or Stored())


@dataclass(frozen=True, slots=True)
class ResultCodec(Generic[_T]):
    """How a result is stored, and how it is rebuilt. `load` may raise `UnfaithfulError`."""

    save: Callable[[_T], Outcome] = _as_outcome
    load: Callable[[Outcome], _T] = _from_outcome
    load_error: Callable[[Raised], BaseException] = restore_error


PLAIN: ResultCodec[Any] = ResultCodec()


def typed(annotation: Callable[[], Any]) -> ResultCodec[Any]:
    """The form of results that are rebuilt from an annotation, looked up only when needed."""

    def load(outcome: Outcome) -> Any:
        result = outcome.result or Stored()
        return restore(result, annotation() if result.types else None)

    return ResultCodec(load=load)


def invoke(
    describe: Callable[[], Call], execute: Callable[[], _T], form: ResultCodec[_T] = PLAIN
) -> _T:
    """Makes the call or takes its recorded answer. Outside a run, `describe` is not called."""
    call = described(describe)
    ticket = begin(call) if call else None
    if call is None or ticket is None:
        return execute()
    if ticket.answer is not None:
        if ticket.answer.result and AWAITED in ticket.answer.result.types:
            return cast(_T, _awaited(ticket, call, None, form))
        if ticket.answer.status == "abandoned":
            time.sleep(0 if on_event_loop() else _patience(ticket.answer))
            _never_finished(ticket)
        return answered(ticket, ticket.answer, form)
    try:
        with executing(ticket):
            result = execute()
    except BaseException as error:
        finish(ticket, call, partial(failure, error))
        raise
    if isinstance(result, CoroutineType):
        # A plain decorator around a coroutine function: the call has yet to happen.
        ticket.if_unfinished(lambda: _to_await(Outcome("abandoned")))
        return cast(_T, _awaited(ticket, call, lambda: result, form, _to_await))
    finish(ticket, call, lambda: form.save(result))
    return result


async def ainvoke(
    describe: Callable[[], Call],
    execute: Callable[[], Awaitable[_T]],
    form: ResultCodec[_T] = PLAIN,
) -> _T:
    """`invoke` for a coroutine."""
    call = described(describe)
    ticket = await abegin(call) if call else None
    if call is None or ticket is None:
        return await execute()
    return await _awaited(ticket, call, execute, form)


async def _awaited(
    ticket: Ticket,
    call: Call,
    execute: Callable[[], Awaitable[_T]] | None,
    form: ResultCodec[_T],
    marked: Callable[[Outcome], Outcome] = lambda outcome: outcome,
) -> _T:
    if ticket.answer is not None:
        if ticket.answer.status == "abandoned":
            import asyncio

            await asyncio.sleep(_patience(ticket.answer))
            _never_finished(ticket)
        return answered(ticket, ticket.answer, form)
    assert execute is not None
    try:
        with executing(ticket):
            result = await execute()
    except BaseException as error:
        raised = error
        finish(ticket, call, lambda: marked(failure(raised)))
        raise
    finish(ticket, call, lambda: marked(form.save(result)))
    return result


def _to_await(outcome: Outcome) -> Outcome:
    result = outcome.result or Stored()
    return replace(outcome, result=Stored(result.value, {**result.types, AWAITED: "awaitable"}))


def described(describe: Callable[[], Call]) -> Call | None:
    """The call, unless nobody is watching or describing it fails."""
    if not watching():
        return None
    try:
        return describe()
    except Exception as error:
        if (scope := scope_variable.get()) is None:
            raise  # a replaying process: what cannot be checked must not run
        scope.handler.failed(error)
        return None


def finish(ticket: Ticket, call: Call, outcome: Callable[[], Outcome]) -> None:
    """Reports a real call's end, with the tracked state that it changed."""
    if (scope := current_scope()) is None:
        return
    try:
        ended = outcome()
        # Only the outermost tool is answered at replay, so it carries its children's changes.
        is_tool = isinstance(call, ToolInvocation) and call.kind == "tool"
        if is_tool and not scope.executing and not collecting() and (state := changed_state(scope)):
            ended = replace(ended, state=state)
    except Exception as error:
        scope.handler.failed(error)
    else:
        ticket.finish(ended)


def failure(error: BaseException) -> Outcome:
    """The outcome of a call that raised. Being cancelled is not the call's own doing."""
    if isinstance(error, Exception | SystemExit):
        return Outcome("failed", error=store_error(error))
    return Outcome("abandoned")


def answered(ticket: Ticket, answer: Outcome, form: ResultCodec[_T]) -> _T:
    """Returns or raises what the recording did."""
    try:
        if answer.state and (scope := current_scope()):
            apply_state(scope, answer.state)
        if answer.error is None:
            return form.load(answer)
    except UnfaithfulError as error:
        ticket.cannot_answer(str(error))
    raise form.load_error(answer.error)


def _patience(answer: Outcome) -> float:
    """How long to hold a call that was given up on, so that the candidate can give up too."""
    return min(2 * (answer.duration_us or 0) / 1e6 + 1, 120)


def _never_finished(ticket: Ticket) -> NoReturn:
    if current_scope() is None:
        raise ReplayStopped("The run has ended.")
    ticket.cannot_answer("the recorded call was cancelled or never finished")
