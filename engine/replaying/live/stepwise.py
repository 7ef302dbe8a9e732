"""`--mode stepwise`: each decision is put to a real model, and the run goes on as recorded."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from replay_engine import providers
from replay_engine.calls import Ending, ModelInvocation, Outcome, ToolInvocation
from replay_engine.capture.boundary import in_scope
from replay_engine.diffing.samples import lacks_prompt
from replay_engine.errors import CorruptRunError
from replay_engine.recording.journal import StepPosition
from replay_engine.replaying.live import overrides
from replay_engine.replaying.live.client import ModelClient
from replay_engine.replaying.live.retries import UnansweredError
from replay_engine.replaying.model_policy import Answerer, ModelPolicy, PendingModelCall
from replay_engine.runs.run import Run, Stop
from replay_engine.runs.steps import ModelStep, ToolStep, ValueStep
from replay_engine.schemas.trace import Role


class StepwisePolicy:
    """The real answers become `sample` events, which the agent never sees."""

    blocks = True

    def __init__(self, asker: ModelClient, repeat: int | None) -> None:
        self._asker = asker
        self._repeat = repeat
        self._stop: Stop | None = None
        self._questions: dict[str, tuple[ModelInvocation, ModelStep]] = {}
        """Each branch's latest request with a body. A poll's answer is the answer to that."""

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        return self._asker.prepare(call)

    def answer(self, turn: PendingModelCall) -> Outcome:
        outcome = turn.from_log()
        self.sample(turn)
        return outcome

    def sample(self, turn: PendingModelCall) -> None:
        """Gets the samples of a step, if it is a decision, or else ends the attempt.

        The run waits for them. The agent's client, which sends them, may not outlive its call,
        and requests that go out in order find their beginnings in the provider's cache.
        """
        recorded, branch = turn.recorded, turn.step.event.branch
        if recorded is None or turn.call.provider == "embeddings":
            return
        if turn.call.request.body:
            self._questions[branch] = turn.call, recorded
        if not recorded.is_decision or branch not in self._questions:
            return
        call, question = self._questions[branch]
        if lacks_prompt(question):
            return
        calls: dict[Role, ModelInvocation] = {"candidate": call}
        if self._repeat:
            calls["control"] = _control(call, question)
        if question is not recorded:
            calls = {role: _awaited(call) for role, call in calls.items()}
        self._stop = self._stop or next(filter(None, map(self._asker.vet, calls.values())), None)
        # The sides take turns, so that a provider's drift weighs on both alike.
        draws = [partial(self._draw, turn, *side) for side in calls.items()] * (self._repeat or 1)
        # A local model is the user's own function, which may not be thread-safe.
        side_by_side(draws, 1 if call.provider == "local" else MOST_IN_FLIGHT)
        if self._stop:
            turn.replayer.halt(self._stop)

    def _draw(self, turn: PendingModelCall, role: Role, call: ModelInvocation) -> None:
        if self._stop or turn.replayer.journal.ended:
            return
        asked = turn.recorded.model if role == "control" and turn.recorded else None
        write = partial(turn.replayer.journal.sample, turn.step, role, model=asked)
        try:
            write(self._asker.ask(call, turn.recorded, failed=write))
        except UnansweredError as error:
            self._stop = self._stop or error.stop
        except Exception as error:
            why = f"replay-engine failed: {type(error).__name__}: {error}"
            self._stop = self._stop or Stop("crashed", why)


def _control(candidate: ModelInvocation, recorded: ModelStep) -> ModelInvocation:
    """The recorded request, sent the way the candidate's is: the log's address is not trusted."""
    request = replace(candidate.request, body=recorded.body)
    if recorded.model and recorded.model != overrides.model_of(candidate):
        # Some providers have the model in the path.
        request = providers.rewrite(candidate.provider, request, model=recorded.model)
    return replace(candidate, request=request, parsed=None)


def _awaited(call: ModelInvocation) -> ModelInvocation:
    """A request for a background response, turned into one that waits for its answer."""
    request = providers.rewrite(call.provider, call.request, set={"background": None})
    return replace(call, request=request, parsed=None)


MOST_IN_FLIGHT = 16


def side_by_side(calls: Sequence[Callable[[], None]], limit: int = MOST_IN_FLIGHT) -> None:
    """Starts the calls in order and waits for all. They must not raise."""
    waiting = deque(calls)

    def work() -> None:
        while True:
            try:
                call = waiting.popleft()
            except IndexError:
                return
            call()

    # Daemon threads, unlike a pool's, cannot hold up the exit after a time-out or Ctrl-C.
    threads = [
        threading.Thread(target=work, name="replay-engine-sample", daemon=True)
        for _ in range(min(limit, len(calls)) - 1)
    ]
    with in_scope(None):
        for thread in threads:
            thread.start()
    try:
        work()
    finally:
        waiting.clear()
    for thread in threads:
        thread.join()


def resend(baseline: Run, replayer: Answerer, policy: ModelPolicy) -> Ending:
    """Makes each recorded step again, and has the policy sample each decision."""
    if not isinstance(policy, StepwisePolicy):
        replayer.halt(Stop("crashed", "only --mode stepwise can replay without an agent"))
    try:
        _retrace(baseline, replayer, policy)
    except CorruptRunError as error:
        replayer.halt(Stop("unfaithful", str(error)))
    return Ending(baseline.status, baseline.stored_output, baseline.error)


def _retrace(baseline: Run, replayer: Answerer, policy: StepwisePolicy) -> None:
    journal = replayer.journal
    own_index: dict[int | None, int] = {}
    for recorded in baseline.exposed_steps:
        if journal.ended:  # It timed out, and nothing more should be paid for.
            return
        place = StepPosition(own_index.get(recorded.parent), recorded.agent, recorded.branch)
        if isinstance(recorded, ModelStep):
            call = policy.prepare(recorded.invocation)
            step = journal.call(call, place)
            turn = PendingModelCall(
                replayer, step, call, recorded, step.event.digest == recorded.call.digest
            )
        else:
            step, turn = journal.call(_invocation(recorded), place), None
        own_index[recorded.index] = step.index
        # What an import left unanswered stays so.
        if recorded.answer is not None:
            journal.reuse(step, recorded.answer)
        if turn is not None:
            policy.sample(turn)


def _invocation(step: ToolStep | ValueStep) -> ToolInvocation:
    call = step.call
    return ToolInvocation(
        step.name, step.stored_arguments, step.kind, call.effect, call.ignore, call.live
    )
