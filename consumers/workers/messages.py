"""What a worker and its parent say to each other, over a pair of private pipes."""

import pickle
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal, TypeAlias

from replay_engine.adapters.registry import LibraryStatus
from replay_engine.capture.carried_state import CarriedState
from replay_engine.options import ReplayOptions
from replay_engine.replaying.job import Job
from replay_engine.schemas.trace import TraceEvent


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """The first message: what to load, and how to run it."""

    agent: str | None
    setup: str | None
    options: ReplayOptions
    slots: int = 1
    """How many attempts may be in flight."""
    timeout: float | None = None
    capped: bool = False
    """Whether the worker must ask its parent before each live call."""
    break_at: int | None = None
    break_on_divergence: bool = False
    keeps_stdout: bool = False
    """Whether the worker may write to standard output, as a debugger expects to."""
    debug: bool = False
    settings_file: str | None = None
    """The settings file. A worker reads it too, to redact as the recorder did."""

    @property
    def interactive(self) -> bool:
        return self.break_at is not None or self.break_on_divergence


@dataclass(frozen=True, slots=True)
class CallPermit:
    """The answer to a `CallRequest`."""

    allowed: bool


@dataclass(frozen=True, slots=True)
class Shutdown:
    """No more jobs will come, so the worker closes its set-up and exits."""


@dataclass(frozen=True, slots=True)
class WorkerReady:
    """The candidate is imported and set up."""

    name: str | None
    """The name that it records under, or `None` for a wrapper."""
    code_digest: str
    libraries: tuple[LibraryStatus, ...] = ()


@dataclass(frozen=True, slots=True)
class LoadFailed:
    """The candidate could not be imported or set up."""

    reason: str


@dataclass(frozen=True, slots=True)
class AttemptStarted:
    attempt_id: str


@dataclass(frozen=True, slots=True)
class AttemptOverdue:
    """The attempt has outlasted the time-out, though its worker still responds."""

    attempt_id: str
    where: str | None
    ended: bool = False
    """It is not the time-out: the attempt had stopped, and the candidate would not unwind."""


@dataclass(frozen=True, slots=True)
class AttemptFinished:
    attempt_id: str
    seconds: float
    failure: str | None = None
    """What the engine itself raised, if it did."""
    carried: CarriedState | None = None
    """What a turn of a conversation leaves for the next."""


@dataclass(frozen=True, slots=True)
class DebuggerQuit:
    """The user has quit the debugger."""


@dataclass(frozen=True, slots=True)
class CallRequest:
    """Asks for one live call out of `--max-calls`."""


@dataclass(frozen=True, slots=True)
class Lookup:
    """Asks for something that other runs hold, since a worker cannot read the log."""

    what: Literal["fetch", "precedent", "examples"]
    """A one-off fetch, or a method of `History`."""
    arguments: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class LookupAnswer:
    found: Any


ToWorker: TypeAlias = WorkerConfig | Job | CallPermit | LookupAnswer | Shutdown
WorkerStatus: TypeAlias = WorkerReady | LoadFailed | AttemptOverdue | AttemptFinished | DebuggerQuit
ToParent: TypeAlias = WorkerStatus | AttemptStarted | TraceEvent | CallRequest | Lookup


class Channel:
    """One end of the pipes. Any thread may send; one thread receives."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming = incoming
        self.outgoing = outgoing
        self._lock = threading.Lock()

    def send(self, message: ToWorker | ToParent) -> None:
        """Blocks until the message is in the pipe, where it survives the sender's death."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            self.outgoing.write(data)
            self.outgoing.flush()

    def __iter__(self) -> Iterator[Any]:
        """Yields messages until the other side has gone, even in the middle of one."""
        while True:
            try:
                yield pickle.load(self.incoming)
            except (EOFError, pickle.UnpicklingError):
                return
