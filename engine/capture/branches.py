"""Carries a run into the tasks, threads and pool jobs that it starts, each as its own branch.

A branch is named for the function that it runs and for its turn among its parent's branches of
that function. That stays the same in a replay, where libraries start fewer tasks of their own.
"""

import functools
import itertools
import sys
import sysconfig
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, TypeVar

from replay_engine.capture.boundary import (
    Branch,
    Scope,
    current_scope,
    entered,
    is_replaying,
    scope_variable,
    thread_job,
)
from replay_engine.capture.finalizers import assign
from replay_engine.capture.imports import when_imported

_T = TypeVar("_T")
_MAX_DEPTH = 12

# Threads of these packages serve the whole process, whichever run happened to start them.
_SHARED_THREADS = (
    "agents.tracing",
    "anyio",
    "asyncio",
    "concurrent.futures",
    "ddtrace",
    "langfuse",
    "langsmith",
    "logfire",
    "mlflow",
    "newrelic",
    "opentelemetry",
    "posthog",
    "replay_engine.log",
    "replay_engine.recording",
    "sentry_sdk",
    "wandb",
    "weave",
)
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
)


@functools.cache
def install() -> None:
    """Patches the ways to start concurrent work. Outside a run the patches do nothing."""
    _patch_threads()
    when_imported("concurrent.futures.thread", _patch_pools)
    when_imported("asyncio.base_events", lambda module: _patch_loop(module.BaseEventLoop))
    when_imported("uvloop", lambda module: _patch_loop(module.Loop))


def own_frame() -> FrameType | None:
    """The innermost frame of the user's own code in this task or thread."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        own = frame.f_globals.get("__name__", "").startswith("replay_engine.")
        if not own and not file.startswith(_LIBRARY_FOLDERS):
            return frame
        if frame.f_code.co_name == "_run" and file.endswith("events.py"):
            break  # what lies further out started the event loop, not this task
        frame = frame.f_back
    return None


def calling_line() -> str | None:
    """The user's line that leads here, or else the one that started this branch."""
    if frame := own_frame():
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    scope = scope_variable.get()
    return scope.branch.origin if scope else None


async def off_loop(work: Callable[[], _T]) -> _T:
    """Runs blocking work of the engine's on a thread of its own, in this context and branch."""
    import asyncio
    from concurrent.futures import Future

    future: Future[_T] = Future()
    future.set_running_or_notify_cancel()
    context = copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(work))
        except BaseException as error:
            future.set_exception(error)

    with entered(None):
        threading.Thread(target=run, name="replay-engine-call", daemon=True).start()
    return await asyncio.wrap_future(future)


def at_work(shared: dict[str, Any]) -> bool:
    """Whether a branch of the replayed run with this `Scope.shared` has yet to finish."""
    return not all(done() for done in list(shared.get("branches", ())))


def _watch(scope: Scope, done: Callable[[], bool]) -> None:
    if scope.handler.replays:
        scope.shared.setdefault("branches", []).append(done)


def _branched(scope: Scope, label: str) -> Scope:
    parent = scope.branch
    if scope.executing:
        # What starts inside a real call does not start in a replay, so it is numbered apart.
        label = f"{label}@{scope.parent}"
    turn = next(parent.started.setdefault(label, itertools.count(1)))
    name = f"{label}#{turn}"
    outer = (*parent.outer_seqs, parent.seq) if parent.name else ()
    if len(outer) > _MAX_DEPTH:
        # A task that keeps starting its successor: the newest takes its parent's place.
        path, _, last = parent.name.rpartition("/")
        name, outer = f"{path}/{name}~{zlib.crc32(last.encode()):08x}", parent.outer_seqs
    elif parent.name:
        name = f"{parent.name}/{name}"
    origin = calling_line() if is_replaying() else None
    return replace(scope, branch=Branch(name, scope.handler.seq, outer, origin=origin))


def _as_job(scope: Scope, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
    scope.branch.thread = threading.get_ident()
    previous, thread_job.scope = getattr(thread_job, "scope", None), scope
    try:
        with entered(scope):
            return function(*args, **kwargs)
    finally:
        thread_job.scope = previous


def _target(function: Any, args: tuple[Any, ...] = ()) -> Any:
    """The function that a job is really about, behind partials and `Context.run`."""
    while True:
        if isinstance(function, functools.partial):
            function, args = function.func, function.args + args
        elif getattr(function, "__qualname__", "") == "Context.run" and args:
            function, args = args[0], args[1:]
        else:
            return function


def _label(target: Any) -> str:
    return str(getattr(target, "__name__", None) or type(target).__name__)


def _patch_threads() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_in_run(thread: threading.Thread) -> None:
        if (scope := current_scope()) is None:
            return start(thread)
        target = _target(getattr(thread, "_target", None) or type(thread))
        module = getattr(target, "__module__", None) or ""
        if any(f"{module}.".startswith(f"{package}.") for package in _SHARED_THREADS):
            with entered(None):
                return start(thread)
        job = functools.partial(_as_job, _branched(scope, _label(target)), thread.run)
        _watch(scope, lambda: not thread.is_alive())
        thread.run = job  # type: ignore[method-assign]
        return start(thread)

    threading.Thread.start = start_in_run  # type: ignore[method-assign,assignment]


def _patch_pools(module: ModuleType) -> None:
    submit = module.ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_in_run(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope()) is None:
            return submit(pool, function, *args, **kwargs)
        job = _branched(scope, _label(_target(function, args)))
        future = submit(pool, _as_job, job, function, *args, **kwargs)
        _watch(scope, future.done)
        return future

    module.ThreadPoolExecutor.submit = submit_in_run


def _patch_loop(loop_class: Any) -> None:
    create_task = loop_class.create_task

    @functools.wraps(create_task)
    def create_task_in_run(loop: Any, coro: Any, **options: Any) -> Any:
        if (scope := current_scope()) is None:
            return create_task(loop, coro, **options)
        child = _branched(scope, _label(coro))
        context = options.get("context")
        given = None if context is None else context.get(scope_variable)
        if context is not None and given is not None and given.handler is scope.handler:
            # If the context is in use, the task shares its branch as it shares the rest.
            with suppress(RuntimeError):
                context.run(assign, scope_variable, replace(given, branch=child.branch))
        with entered(child):
            task = create_task(loop, coro, **options)
        if loop.is_running():  # or else it is the task that the loop is run for
            _watch(scope, task.done)
        return task

    loop_class.create_task = create_task_in_run
