"""Names the branches of a run: the tasks, threads and pool jobs that it starts.

A branch is named after the function that it runs, and numbered among its parent's branches of that
function, as in `fetch#2`. The name then stays the same in a replay, although libraries start fewer
tasks of their own there.
"""

import itertools
import sys
import threading
import zlib
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from types import FrameType
from typing import TypeVar

from replay_engine.capture.boundary import Branch, Scope, in_scope, is_replaying, scope_variable
from replay_engine.capture.project import is_users_code
from replay_engine.capture.run_state import RunState

_T = TypeVar("_T")
_MAX_DEPTH = 12


def user_frame() -> FrameType | None:
    """The innermost frame of the user's own code in this task or thread."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users_code(file, frame.f_globals.get("__name__", "")):
            return frame
        if frame.f_code.co_name == "_run" and file.endswith("events.py"):
            break  # what lies further out started the event loop, not this task
        frame = frame.f_back
    return None


def calling_line() -> str | None:
    """The `file:line` of the user's code that led here, or else that started this branch."""
    if frame := user_frame():
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    scope = scope_variable.get()
    return scope.branch.origin if scope else None


async def run_in_thread(work: Callable[[], _T]) -> _T:
    """Runs the engine's blocking work in a new thread, in this context, without making a branch."""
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

    with in_scope(None):
        threading.Thread(target=run, name="replay-engine-call", daemon=True).start()
    return await asyncio.wrap_future(future)


def has_running_branches(state: RunState) -> bool:
    """Whether a task or thread that a replayed run started is still going."""
    return not all(done() for done in list(state.branches_done))


def watch_branch(scope: Scope, done: Callable[[], bool]) -> None:
    """Registers a new task or thread, so that a replay can wait briefly for it at the end."""
    if scope.handler.replays:
        scope.state.branches_done.append(done)


def new_branch(scope: Scope, label: str) -> Scope:
    """The scope for a task or thread that is about to run the function called `label`."""
    parent = scope.branch
    if scope.executing:
        # A replay never starts the branches inside a tool, so they must not use up numbers.
        label = f"{label}@{scope.parent}"
    turn = next(parent.started.setdefault(label, itertools.count(1)))
    name = f"{label}#{turn}"
    outer = (*parent.outer_seqs, parent.seq) if parent.name else ()
    if len(outer) > _MAX_DEPTH:
        # A task that keeps starting its successor would make the name grow without end.
        path, _, last = parent.name.rpartition("/")
        name, outer = f"{path}/{name}~{zlib.crc32(last.encode()):08x}", parent.outer_seqs
    elif parent.name:
        name = f"{parent.name}/{name}"
    origin = calling_line() if is_replaying() else None
    return replace(scope, branch=Branch(name, scope.handler.seq, outer, origin=origin))
