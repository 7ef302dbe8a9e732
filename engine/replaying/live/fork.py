"""`--mode live`: recorded model answers up to the fork, and the real model from there on."""

from replay_engine.calls import ModelInvocation, Outcome
from replay_engine.replaying.live.client import ModelClient
from replay_engine.replaying.live.retries import UnansweredError
from replay_engine.replaying.model_policy import PendingModelCall


class LivePolicy:
    """Forks at the first request that differs from the recording, or at step `fork_at`."""

    blocks = True

    def __init__(self, client: ModelClient, fork_at: int | None) -> None:
        self._client = client
        self._fork_at = fork_at
        self._forked = False

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        return self._client.prepare(call)

    def answer(self, pending: PendingModelCall) -> Outcome:
        recorded, replayer = pending.recorded, pending.replayer
        if recorded is not None and pending.same:
            due = self._fork_at is not None and recorded.index >= self._fork_at
            # An embedding decides nothing, so the same text may keep its recorded one.
            if pending.call.provider == "embeddings" or not (self._forked or due):
                return pending.from_log()
        self._forked = True
        if stop := self._client.refusal(pending.call):
            replayer.halt(stop)
        try:
            outcome = self._client.ask(
                pending.call,
                recorded,
                failed=lambda failure: replayer.journal.sample(pending.step, "candidate", failure),
            )
        except UnansweredError as error:
            replayer.halt(error.stop)
        replayer.journal.answer(pending.step, outcome)
        return outcome
