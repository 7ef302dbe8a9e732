"""One try of a candidate on one run. It yields a whole candidate run, whatever happens."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

from replay_engine.calls import Ending
from replay_engine.capture.boundary import Scope, in_scope
from replay_engine.capture.branches import has_running_branches, run_in_thread
from replay_engine.capture.tools import declared_tools
from replay_engine.capture.values.decode import UnfaithfulError
from replay_engine.clock import new_id
from replay_engine.errors import ReplayStopped
from replay_engine.options import ReplayPlan
from replay_engine.recording.journal import Journal
from replay_engine.recording.recorder import details_of
from replay_engine.recording.setup import current_setup
from replay_engine.replaying.candidate import Candidate, CandidateCall
from replay_engine.replaying.debugger import Breakpoints, debug
from replay_engine.replaying.model_policy import ModelPolicy, OfflinePolicy
from replay_engine.replaying.replayer import Replayer
from replay_engine.replaying.sandbox.kernel import REFUSED
from replay_engine.replaying.sandbox.process import attending, process_notes, replaying
from replay_engine.runs.details import RunDetails, ToolDeclaration
from replay_engine.runs.run import Run, Stop
from replay_engine.schemas.trace import TraceEvent

if TYPE_CHECKING:
    from replay_engine.replaying.live.budget import Budget

__all__ = ["Attempt", "Breakpoints", "Candidate", "abort_events", "adrive", "drive"]

_LINGER_SECONDS = 0.25


@dataclass(frozen=True)
class Attempt:
    baseline: Run
    plan: ReplayPlan
    emit: Callable[[TraceEvent], None]
    """Gets the candidate run's events, in order, from any thread."""
    attempt_id: str = field(default_factory=new_id)
    budget: "Budget | None" = None
    breaks: Breakpoints = field(default_factory=Breakpoints)
    _drives: "list[_Drive]" = field(default_factory=list, init=False, repr=False)

    def give_up(self, why: str) -> None:
        """Ends the attempt from another thread, while the candidate is still at it."""
        for drive in list(self._drives):
            drive.replayer.latch(Stop("timeout", why))
            drive.replayer.end()
            drive.__exit__(None, None, None)


def drive(attempt: Attempt, candidate: Candidate | None) -> None:
    """Replays the run. With no candidate, its recorded requests are sent. Only Ctrl-C escapes."""
    with _Drive(attempt) as run, run.catching():
        if run.start(candidate):
            import asyncio

            asyncio.run(run.resume())
        else:
            for pause in run.lingering():
                time.sleep(pause)


async def adrive(attempt: Attempt, candidate: Candidate | None) -> None:
    """`drive` on the running event loop."""
    with _Drive(attempt) as run, run.catching():
        if candidate is None:
            await run_in_thread(lambda: run.start(None))
        else:
            await run.resume(run.start(candidate))


def abort_events(baseline: Run, plan: ReplayPlan, attempt_id: str, stop: Stop) -> list[TraceEvent]:
    """The start and the end of an attempt that could not finish."""
    events: list[TraceEvent] = []
    journal = Journal(attempt_id, events.append)
    _start(journal, baseline, plan)
    journal.abort(stop)
    return events


def _start(journal: Journal, baseline: Run, plan: ReplayPlan, commit: str | None = None) -> None:
    tools = {
        spec.name: ToolDeclaration(effect=spec.effect, ignore=spec.ignore)
        for spec in (declared_tools() if plan.options.mode == "stepwise" else ())
        if spec.effect or spec.ignore
    }
    journal.start(
        baseline.name,
        baseline.stored_input,
        tags=baseline.tags,
        details=RunDetails(plan=plan, tools=tools),
        commit=commit,
        replay_id=plan.replay_id,
        baseline_id=baseline.id,
    )


class _Drive:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._stack = ExitStack()
        self._error: BaseException | None = None
        self._ending: Ending | None = None
        self._frame: FrameType | None = None
        self.call: CandidateCall | None = None
        baseline, options = attempt.baseline, attempt.plan.options
        setup = current_setup()
        self._journal = Journal(
            attempt.attempt_id, attempt.emit, setup.redactor(baseline.typed_details)
        )
        self._commit = setup.commit
        self._policy = _policy(attempt)
        self.replayer = Replayer(baseline, options, self._journal, self._policy, attempt.breaks)

    def __enter__(self) -> "_Drive":
        attempt = self._attempt
        attempt._drives.append(self)
        self._stack.enter_context(replaying(attempt.plan.options))
        self._stack.callback(self._let_go)
        return self

    def _let_go(self) -> None:
        """Frees what the candidate returned or raised, while its finalizers are still guarded."""
        self.call = self._error = self._frame = None

    def start(self, candidate: Candidate | None) -> bool:
        """Returns whether the call goes on asynchronously."""
        baseline, replayer = self._attempt.baseline, self.replayer
        _start(self._journal, baseline, self._attempt.plan, candidate and self._commit)
        if baseline.status == "incomplete":
            why = baseline.fault or (baseline.stop.message if baseline.stop else "it was cut short")
            replayer.halt(Stop("unfaithful", f"the recording is incomplete: {why}"))
        if candidate is None:
            from replay_engine.replaying.live.stepwise import resend

            try:
                self._ending = resend(baseline, replayer, self._policy)
            except Exception as error:
                replayer.failed(error)
            return False
        try:
            self.call = CandidateCall(candidate, baseline)
        except UnfaithfulError as error:
            replayer.halt(Stop("unfaithful", str(error)))
        if self._attempt.breaks.on_divergence:
            self._stack.enter_context(self._keeping_frame(candidate))
        replayer.restart_clock()
        return self.call.start()

    async def resume(self, unfinished: bool = True) -> None:
        import asyncio

        if unfinished and self.call:
            await self.call.resume()
        for pause in self.lingering():
            await asyncio.sleep(pause)

    def lingering(self) -> Iterator[float]:
        """Pauses for what the candidate has left running, which may have a call yet to make."""
        self.replayer.returned = True
        deadline = time.monotonic() + _LINGER_SECONDS
        while (
            has_running_branches(self.replayer.state)
            and not self.replayer.stop
            and time.monotonic() < deadline
        ):
            yield 0.002

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            with attending(self.replayer), in_scope(Scope(self.replayer)):
                yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or _being_cancelled(error):
                self.replayer.latch(Stop("timeout", "the attempt was interrupted"))
                raise
            self._error = error
        finally:
            self.replayer.end()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._attempt._drives.clear()
        with self._stack:
            stop = self.replayer.stop or _hidden_stop(self._error)
            if stop is not None:
                ending = Ending("incomplete")
            elif self.call is not None:
                ending = self.call.ending(self._error, self.replayer.ending)
            else:
                ending = self._ending or Ending("incomplete")
            try:
                ended = self._journal.end(
                    ending, details_of(self.replayer.state), stop=stop, notes=self._notes()
                )
            except Exception as failure:
                self._journal.abort(Stop("crashed", f"replay-engine failed: {type(failure)}"))
                return
            recorded = self._attempt.baseline.ended
            if self._frame and recorded and not stop and not self.replayer.differed:
                if (ended.status, ended.payload) != (recorded.status, recorded.payload):
                    debug("the candidate has ended otherwise than the recording", self._frame)

    def _notes(self) -> list[str]:
        notes = process_notes()
        offset = self._attempt.baseline.typed_details.utc_offset
        local = time.localtime(self._attempt.baseline.started_us // 10**6).tm_gmtoff
        if self.replayer.differed and offset is not None and offset != local:
            notes.append(
                f"The recording's time zone was UTC{offset / 3600:+g} and this one is "
                f"UTC{local / 3600:+g}. If local times differ, replay with the same TZ."
            )
        options = self._attempt.plan.options
        if options.only is not None:
            from replay_engine.replaying.live.preflight import only_misses

            if only_misses([self._attempt.baseline], options):
                notes.append(
                    f"--only {options.only!r} matches no recorded call of this run, "
                    "so the change may be untested in it."
                )
        return notes

    @contextmanager
    def _keeping_frame(self, candidate: Candidate) -> Iterator[None]:
        """Holds on to the candidate's frame, to stop there if only its ending differs."""
        import inspect

        code = getattr(inspect.unwrap(candidate), "__code__", None)

        def profile(frame: FrameType, event: str, argument: Any) -> None:
            if frame.f_code is code:
                self._frame = frame

        previous, thread = sys.getprofile(), threading.get_ident()
        sys.setprofile(profile)
        try:
            yield
        finally:
            if threading.get_ident() == thread:
                sys.setprofile(previous)


def _policy(attempt: Attempt) -> ModelPolicy:
    options = attempt.plan.options
    if options.mode == "offline":
        return OfflinePolicy()
    from replay_engine.replaying.live import client, fork, stepwise

    asker = client.ModelClient(attempt.baseline, options, attempt.budget)
    if options.mode == "live":
        return fork.LivePolicy(asker, options.fork_at)
    return stepwise.StepwisePolicy(asker, options.repeat)


def _being_cancelled(error: BaseException) -> bool:
    """Whether our own task is being cancelled, as against the candidate raising that."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not isinstance(error, asyncio.CancelledError):
        return False
    loop = asyncio.events._get_running_loop()
    return loop is not None and asyncio.current_task(loop).cancelling() > 0


def _hidden_stop(error: BaseException | None) -> Stop | None:
    """The stop behind an exception that is not the candidate's own doing."""
    if isinstance(error, ReplayStopped):
        return Stop("escaped", f"the candidate used a thread or task of an earlier run: {error}")
    for _ in range(20):
        if error is None:
            break
        text = str(error)
        if REFUSED in text or ("connect" in text and "Permission denied" in text):
            why = f"the kernel refused a native connection ({' '.join(text.split())[:300]})"
            return Stop("escaped", f"{why}. Put it in a @tool, or pass --allow-host HOST:PORT")
        error = error.__cause__ or error.__context__
    return None
