"""The one boundary. An adapter says what is asked and how to really do it; the run's handler
records it or answers it. Adapters never learn which.

    ticket = begin(call)
    if ticket is None:           # no run: call straight through
        ...
    elif ticket.answer is None:  # really do it
        with executing(ticket):
            ...
        ticket.finish(outcome)
    else:                        # hand the agent ticket.answer
        ...

`capture.invoking` does this for tools. `begin` raises `ReplayStopped` to end an attempt.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn, Protocol, TypeVar

from replay_engine.calls import Call, Ending, ModelInvocation, Outcome
from replay_engine.capture import child_processes
from replay_engine.capture.run_state import RunState
from replay_engine.finalizers import collecting, setting

if TYPE_CHECKING:
    from concurrent.futures import Future

_T = TypeVar("_T")


class Ticket(Protocol):
    """One step in progress."""

    @property
    def index(self) -> int: ...

    @property
    def answer(self) -> Outcome | None:
        """What to hand the agent, or `None` if the call is to be made."""

    def ready(self, patient: bool) -> bool:
        """False while parallel steps that finished earlier in the recording have yet to."""

    def finish(self, outcome: Outcome) -> None:
        """Reports how the real call ended. Only the first report counts. Never blocks."""

    def if_unfinished(self, outcome: Callable[[], Outcome]) -> None:
        """Says what to store if the run ends first, as it may while a stream is open."""

    def cannot_answer(self, why: str) -> NoReturn:
        """Ends the attempt as unjudged: `answer` cannot be handed over as it was recorded."""


class Handler(Protocol):
    """The recorder or the replayer of one run."""

    @property
    def run_id(self) -> str: ...

    @property
    def state(self) -> RunState: ...

    @property
    def active(self) -> bool:
        """False once the run has ended, for a task or thread that outlives it."""

    @property
    def seq(self) -> int:
        """How many events the run has so far."""

    @property
    def replays(self) -> bool: ...

    @property
    def blocks(self) -> bool:
        """Whether `begin` may wait for a model, and so must stay off the event loop."""

    def begin(self, call: Call, scope: "Scope") -> Ticket | None:
        """Starts a step. `None` means that the call goes ahead unrecorded."""

    def adopt(self, name: str) -> "EndListener | None":
        """Asked at each `@agent` in the run. An answer makes it the run's own, not a sub-agent."""

    def tag(self, tags: dict[str, str]) -> None: ...

    def failed(self, error: Exception) -> None:
        """Reports a failure of capture itself. Raises only if the user asked for strictness."""


class EndListener(Protocol):
    """Hears how the run's own agent ended."""

    def close(self, ending: Ending) -> "Future[None] | None":
        """May return a future that is done once the run is safely on disk."""


@dataclass(slots=True)
class Branch:
    """A task, thread or pool job of a run."""

    name: str = ""
    seq: int = 0
    """How many events the run had when the branch was started."""
    outer_seqs: tuple[int, ...] = ()
    """The same for each branch that it lies in, outermost first."""
    thread: int = field(default_factory=threading.get_ident)
    origin: str | None = None
    """In a replay, the line of the user's code that started it."""
    started: dict[str, Iterator[int]] = field(default_factory=dict)
    """Numbers the branches that this one starts, for each label."""


@dataclass(frozen=True, slots=True)
class Scope:
    """Where in a run the current code is."""

    handler: Handler
    branch: Branch = field(default_factory=Branch)
    parent: int | None = None
    agent: str = ""
    executing: bool = False
    """Whether this code runs inside a step that is really being made."""

    @property
    def state(self) -> RunState:
        return self.handler.state

    def of_sub_agent(self, name: str) -> "Scope":
        return replace(self, agent=f"{self.agent}/{name}" if self.agent else name, executing=False)


scope_variable: ContextVar[Scope | None] = ContextVar("replay_engine_scope", default=None)
thread_job = threading.local()
"""Its `scope` is the one in which this thread, or its current pool job, was started."""

_stray_guards: list[Callable[[Call], None]] = []
if os.environ.get(child_processes.VARIABLE):
    _stray_guards.append(child_processes.guard_child)
_POLL_SECONDS = 0.002


def current_scope() -> Scope | None:
    """The scope of the active run, if there is one."""
    scope = scope_variable.get()
    if scope is None or not scope.handler.active:
        return None
    if scope.branch.thread != threading.get_ident():
        # Libraries run pool jobs in a copy of the submitter's context, which hides the job's.
        job: Scope | None = getattr(thread_job, "scope", None)
        if job is not None and job.handler is scope.handler:
            return replace(scope, branch=job.branch)
    return scope


def current_state() -> RunState:
    """The state of the active run. Outside a run it is a fresh one that nobody keeps."""
    scope = current_scope()
    return scope.state if scope else RunState()


def entered(scope: Scope | None) -> setting[Scope | None]:
    """Runs a block in a scope, or with `None` outside any run."""
    return setting(scope_variable, scope)


def executing(ticket: Ticket) -> setting[Scope | None]:
    """Surrounds the real call. Steps made meanwhile are its children."""
    scope = current_scope()
    if scope is None:
        return entered(scope_variable.get())
    return entered(Scope(scope.handler, scope.branch, ticket.index, scope.agent, True))


def begin(call: Call) -> Ticket | None:
    """Starts a step in the active run."""
    ticket = _begin(call)
    if ticket is not None and not ticket.ready(patient=True):
        while not ticket.ready(patient=not on_event_loop()):
            time.sleep(_POLL_SECONDS)
    return ticket


async def abegin(call: Call) -> Ticket | None:
    """`begin` for an adapter on an event loop."""
    if not on_event_loop():  # another loop than asyncio's
        return begin(call)
    scope = current_scope()
    if scope is not None and scope.handler.blocks and isinstance(call, ModelInvocation):
        from replay_engine.capture.branches import off_loop

        ticket = await off_loop(lambda: scope.handler.begin(call, scope))
    else:
        ticket = _begin(call)
    while ticket is not None and not ticket.ready(patient=True):
        await sys.modules["asyncio"].sleep(_POLL_SECONDS)
    return ticket


def _begin(call: Call) -> Ticket | None:
    scope = current_scope()
    if scope is None or collecting():
        for guard in _stray_guards[-1:]:
            guard(call)
        # Code that outlives its run is still that handler's to let through or refuse. The run
        # that a finalizer has interrupted is most likely not its own.
        scope = None if scope else scope_variable.get()
    return scope.handler.begin(call, scope) if scope else None


def on_event_loop() -> bool:
    """Whether this thread is running an asyncio loop."""
    events = sys.modules.get("asyncio.events")
    return events is not None and events._get_running_loop() is not None


def watching() -> bool:
    """Whether `begin` could do anything. When not, an adapter need not describe its call."""
    return scope_variable.get() is not None or bool(_stray_guards)


def is_replaying() -> bool:
    """True in a replay, from before the candidate is imported."""
    return bool(_stray_guards)


def for_real(real: _T, stand_in: _T) -> _T:
    """Chooses how to do what is no step but touches the world, such as saving a checkpoint."""
    scope = scope_variable.get()
    replays = scope.handler.replays if scope and scope.handler.active else is_replaying()
    return stand_in if replays or (scope and scope.handler.replays) else real


@contextmanager
def guarding_strays(guard: Callable[[Call], None]) -> Iterator[None]:
    """Shows `guard` every call, in any thread, that is made with no run. It may raise."""
    _stray_guards.append(guard)
    try:
        yield
    finally:
        _stray_guards.remove(guard)
