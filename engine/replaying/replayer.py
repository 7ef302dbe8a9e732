"""The handler that answers a candidate's calls from a recorded run. It fails closed."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from replay_engine.adapters import registry
from replay_engine.calls import Call, Ending, ModelInvocation, Outcome, ToolInvocation
from replay_engine.capture.ambient import AmbientState
from replay_engine.capture.boundary import EndListener, Scope, Ticket
from replay_engine.capture.child_processes import refuse_in_child
from replay_engine.capture.run_state import RunState
from replay_engine.capture.values.decode import UnfaithfulError
from replay_engine.capture.values.encode import store_error
from replay_engine.errors import CorruptRunError, MissError, ReplayStopped
from replay_engine.options import ReplayOptions
from replay_engine.recording.journal import Journal, OpenStep
from replay_engine.recording.recorder import ExecutingTicket, position_of
from replay_engine.replaying.debugger import Breakpoints, debug
from replay_engine.replaying.matcher import Matcher
from replay_engine.replaying.model_policy import ModelPolicy, PendingModelCall
from replay_engine.replaying.pacer import Pacer
from replay_engine.runs.run import Run, Stop
from replay_engine.runs.steps import ModelStep, Step, ToolStep
from replay_engine.stored import TOO_LARGE


class Replayer:
    """One attempt on one run. The first stop is latched: swallowing it changes nothing."""

    replays = True

    def __init__(
        self,
        baseline: Run,
        options: ReplayOptions,
        journal: Journal,
        policy: ModelPolicy,
        breaks: Breakpoints,
    ) -> None:
        self.run_id = baseline.id
        self.journal = journal
        self.state = RunState(AmbientState(baseline.typed_details.ambient))
        self.blocks = policy.blocks
        self.allow_hosts = options.allow_hosts
        self.active = True
        self.returned = False
        """The candidate is done, but not all that it started is."""
        self.stop: Stop | None = None
        self.differed = False
        """Whether any call so far was not as recorded."""
        self.ending: Ending | None = None
        """How the candidate's own `@agent` ended."""
        self._baseline, self._options, self._policy = baseline, options, policy
        self._breaks = breaks
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._matcher = Matcher(baseline, options.rules)
        self._pacer = Pacer(baseline)
        self._claimed = False
        self._unfinished: dict[int, ExecutingTicket] = {}
        self._off_record: set[int | None] = set()
        """Tools that `--on-miss live` really runs, and their children."""
        self.restart_clock()

    def restart_clock(self) -> None:
        self._pinned = self._baseline.started_us * 1000, time.monotonic_ns()

    @property
    def seq(self) -> int:
        return self.journal.seq

    def time_ns(self) -> int:
        """The candidate's clock: the recording's at the latest answer, running on from there."""
        recorded, since = self._pinned
        return recorded + time.monotonic_ns() - since

    def may_connect(self, scope: Scope) -> bool:
        return scope.parent in self._off_record

    def begin(self, call: Call, scope: Scope) -> Ticket | None:
        if os.getpid() != self._process:
            refuse_in_child(call)
        if self.stop or not self.active:
            raise ReplayStopped(self.stop.message if self.stop else "The replay has ended.")
        if why := registry.replay_obstacle():
            self.halt(Stop("refused", why))
        if self.returned:
            self._refuse_if_late(call)
        try:
            if isinstance(call, ModelInvocation):
                return self._model(call, scope)
            return self._tool(call, scope)
        except Exception as error:
            self.failed(error)

    def claim_agent(self, name: str) -> EndListener | None:
        with self._lock:
            sub_agents = {step.agent.partition("/")[0] for step in self._baseline.steps}
            if self._claimed or (name != self._baseline.name and name in sub_agents):
                return None
            self._claimed = True
        return self

    def close(self, ending: Ending) -> None:
        self.ending = ending

    def tag(self, tags: dict[str, str]) -> None:
        self.journal.tag(tags)

    def failed(self, error: Exception) -> NoReturn:
        if isinstance(error, UnfaithfulError | CorruptRunError):
            self.halt(Stop("unfaithful", str(error)))
        self.halt(Stop("crashed", f"replay-engine failed: {type(error).__name__}: {error}"))

    def latch(self, stop: Stop) -> None:
        with self._lock:
            if self.active:
                self.stop = self.stop or stop
            self._pacer.stop()

    def halt(self, stop: Stop) -> NoReturn:
        self.latch(stop)
        raise ReplayStopped(stop.message)

    def miss(self, step: OpenStep, why: str) -> NoReturn:
        self.journal.miss(step, why)
        self.halt(Stop("miss", why))

    def from_log(self, step: OpenStep, recorded: Step) -> Outcome:
        outcome = recorded.outcome
        if recorded.answer is None or outcome is None:
            what = f"was {TOO_LARGE}" if recorded.status == "too_large" else "was not recorded"
            why = f"the answer of step {recorded.index} ({recorded.name}) {what}"
            self.halt(Stop("unfaithful", why))
        self.journal.reuse(step, recorded.answer)
        if isinstance(recorded, ModelStep):
            self._matcher.note_answer(recorded, step.event)
        if outcome.status != "abandoned" and not recorded.answer.pieces:
            self._advance(recorded.answer.timestamp_us)
        else:
            self._advance(recorded.call.timestamp_us)
        return outcome

    def end(self) -> None:
        """Refuses every later call, from threads that the candidate left behind too."""
        with self._lock:
            self.active = False
            self._pacer.stop()
        for ticket in list(self._unfinished.values()):
            ticket.abandon()

    def paced(self, recorded: Step, asked: float, may_wait: bool) -> bool:
        with self._lock:
            return self._pacer.ready(recorded, asked, may_wait)

    def _refuse_if_late(self, call: Call) -> None:
        """No recording shows what came after its end, so a write then cannot be vouched for."""
        with self._lock:
            if self._matcher.expects(call):
                return
        if isinstance(call, ToolInvocation) and call.kind == "tool":
            if self._options.rules.effect(call.name, call.effect) == "write":
                why = f"{call.name} was called after the agent had returned, and refused"
                self.halt(Stop("escaped", f"{why}. Have the agent wait for it"))
        raise ReplayStopped("The run has ended.")

    def _model(self, call: ModelInvocation, scope: Scope) -> Ticket:
        call = self._policy.prepare(call)
        with self._lock:
            step = self.journal.call(call, position_of(scope))
            recorded, same = None, False
            if scope.parent not in self._off_record and isinstance(step.call, ModelInvocation):
                recorded, same = self._matcher.take_model(step.call, step.event)
        self._notice(step, recorded, None if same else "the model request differs")
        if recorded and recorded.provider != call.provider and self._options.mode != "live":
            why = (
                f"step {recorded.index} was recorded from {recorded.provider}, not {call.provider}"
            )
            self.halt(Stop("unfaithful", f"{why}; only --mode live can change the provider"))
        answer = self._policy.answer(PendingModelCall(self, step, call, recorded, same))
        return _Answered(self, step.index, answer, recorded)

    def _tool(self, call: ToolInvocation, scope: Scope) -> Ticket:
        with self._lock:
            step = self.journal.call(call, position_of(scope))
            assert isinstance(step.call, ToolInvocation)
            recorded = None
            if scope.parent not in self._off_record:
                recorded = self._matcher.take_tool(step.call, step.event)
            why = None if recorded else self._matcher.explain(step.call, step.event)
        self._notice(step, recorded, why)
        # Steps inside a tool that was not live when recorded are not there to be matched.
        if call.live and (recorded is None or recorded.call.live or not self._children(recorded)):
            if scope.parent in self._off_record:
                self._off_record.add(step.index)
            return self._really(step, recorded.index if recorded else None)
        if recorded is not None:
            return _Answered(self, step.index, self.from_log(step, recorded), recorded)
        return self._missed(step, call, why or "")

    def _missed(self, step: OpenStep, call: ToolInvocation, why: str) -> Ticket:
        if step.too_large:
            self.halt(Stop("unfaithful", f"the arguments of {call.name} are {TOO_LARGE}"))
        if self._options.on_miss == "error" and call.kind == "tool":
            error = MissError(f"{call.name} is not available with these arguments.")
            outcome = Outcome("failed", error=store_error(error))
            self.journal.answer(step, outcome, source="substituted", notes=[why])
            return _Answered(self, step.index, outcome, None)
        if self._options.on_miss == "live":
            if (
                call.kind == "value"
                or self._options.rules.effect(call.name, call.effect) != "write"
            ):
                self._off_record.add(step.index)
                return self._really(step, None, why)
            why += ". It is a write, which --on-miss live never runs"
        return self.miss(step, why)

    def _really(self, step: OpenStep, answered_by: int | None, miss: str | None = None) -> Ticket:
        def write(outcome: Outcome) -> None:
            try:
                if miss is None:
                    self.journal.answer(step, outcome, answered_by=answered_by)
                else:
                    self.journal.answer(step, outcome, source="substituted", notes=[miss])
            except Exception as error:
                self.failed(error)

        return ExecutingTicket(step.index, self._unfinished, write)

    def _children(self, recorded: Step) -> bool:
        return any(step.parent == recorded.index for step in self._baseline.steps)

    def _advance(self, recorded_us: int) -> None:
        with self._lock:
            if recorded_us * 1000 > self._pinned[0]:
                self._pinned = recorded_us * 1000, time.monotonic_ns()

    def _notice(self, step: OpenStep, recorded: Step | None, difference: str | None) -> None:
        """Notes a difference, and stops in the debugger where that was asked for."""
        index = recorded.index if recorded else step.index
        first = False
        with self._lock:
            if self._breaks.on_divergence and recorded and not difference:
                if self._matcher.passed_over(recorded) and isinstance(
                    recorded, ToolStep | ModelStep
                ):
                    difference = "an earlier recorded step was not made"
            if difference:
                first, self.differed = not self.differed, True
                if recorded is None or self._options.mode == "live":
                    self._pacer.stop()
        if index == self._breaks.at:
            debug(f"before step {index}, {step.event.name}")
        elif first and self._breaks.on_divergence:
            debug(f"at step {index}, {difference}")


@dataclass
class _Answered:
    """A step whose answer is known."""

    replayer: Replayer
    index: int
    answer: Outcome
    recorded: Step | None

    def __post_init__(self) -> None:
        self._asked = time.monotonic()

    def ready(self, may_wait: bool) -> bool:
        return self.recorded is None or self.replayer.paced(self.recorded, self._asked, may_wait)

    def finish(self, outcome: Outcome) -> None:
        pass

    def if_unfinished(self, outcome: Callable[[], Outcome]) -> None:
        pass

    def cannot_answer(self, why: str) -> NoReturn:
        step = self.recorded
        where = f"step {step.index} ({step.name})" if step else f"step {self.index}"
        self.replayer.halt(Stop("unfaithful", f"{where} cannot be replayed: {why}"))
