"""`--mode live`: recorded model answers up to the fork, and the real model from there on."""

from replay_engine.calls import ModelInvocation, Outcome
from replay_engine.replaying.live.client import ModelClient
from replay_engine.replaying.live.retries import UnansweredError
from replay_engine.replaying.model_policy import PendingModelCall


class LivePolicy:
    """The fork is at the first request that differs, or at step `fork_at`."""

    blocks = True

    def __init__(self, asker: ModelClient, fork_at: int | None) -> None:
        self._asker = asker
        self._fork_at = fork_at
        self._forked = False

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        return self._asker.prepare(call)

    def answer(self, turn: PendingModelCall) -> Outcome:
        recorded, replayer = turn.recorded, turn.replayer
        if recorded is not None and turn.same:
            due = self._fork_at is not None and recorded.index >= self._fork_at
            # An embedding decides nothing, so the same text may keep its recorded one.
            if turn.call.provider == "embeddings" or not (self._forked or due):
                return turn.from_log()
        self._forked = True
        if stop := self._asker.vet(turn.call):
            replayer.halt(stop)
        try:
            outcome = self._asker.ask(
                turn.call,
                recorded,
                failed=lambda failure: replayer.journal.sample(turn.step, "candidate", failure),
            )
        except UnansweredError as error:
            replayer.halt(error.stop)
        replayer.journal.answer(turn.step, outcome)
        return outcome
