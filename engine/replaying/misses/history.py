"""`--on-miss history`: borrows the answer that the same call got elsewhere, if all agree."""

from functools import cached_property

from replay_engine.calls import ToolInvocation
from replay_engine.jsontext import dumps
from replay_engine.options import ReplayOptions
from replay_engine.recording.details import acted_on_by
from replay_engine.replaying.misses.policy import Decline, Miss, MissResolution, Substitute
from replay_engine.rules import Rules
from replay_engine.runs.run import Run
from replay_engine.runs.staleness import Writes
from replay_engine.runs.steps import ToolStep, took_effect
from replay_engine.store.history import (
    Example,
    History,
    HistoryIndex,
    Precedent,
    call_key,
    scope_of,
)


class AttemptHistory:
    """The history of other runs, together with the attempt's own recording, which it may lack."""

    def __init__(self, recording: Run, options: ReplayOptions, others: History | None) -> None:
        self.scope = scope_of(recording, options.history_by)
        self._recording, self._options, self._others = recording, options, others

    def precedent(self, key: bytes) -> Precedent:
        own = self._own.precedent(key)
        return own.merged(self._others.precedent(key)) if self._others else own

    def examples(self, tool: str) -> list[Example]:
        own = self._own.examples(self.scope, tool)
        others = self._others.examples(self.scope, tool) if self._others else ()
        return [*own, *(example for example in others if example not in own)]

    @cached_property
    def _own(self) -> HistoryIndex:
        return HistoryIndex(self._options.rules, self._options.history_by, [self._recording])


class BorrowOnMiss:
    def __init__(self, history: AttemptHistory, rules: Rules) -> None:
        self._history, self._rules = history, rules

    def resolve(self, miss: Miss) -> MissResolution:
        if miss.effect is None:
            return Decline()
        if miss.effect == "write":
            return Decline("It is a write, which history never answers")
        call = miss.step.call
        assert isinstance(call, ToolInvocation)
        if call.arguments.lost:
            return Decline("History cannot find a call whose arguments cannot be stored")
        arguments = self._rules.key(
            call.arguments.value, self._rules.ignored(call.name, call.ignore)
        )
        acted_on = acted_on_by(miss.scope.state, miss.step.index, miss.call)
        digests, outcome = self._history.precedent(
            call_key(self._history.scope, call.name, arguments, acted_on)
        )
        if not digests:
            return Decline("No other run made this call")
        if len(digests) > 1:
            return Decline("History has different answers to this call")
        if outcome is None:
            return Decline("History's answer rests on what its own run had changed")
        answer = dumps(outcome.result.value) if outcome.result else None
        if miss.effect == "read" and self._writes(miss).affect(call.arguments.value, answer):
            return Decline("The candidate's own write may have changed history's answer")
        return Substitute(outcome, "history")

    def _writes(self, miss: Miss) -> Writes:
        writes = Writes()
        for step in miss.so_far().steps:
            if isinstance(step, ToolStep) and step.effect == "write":
                if step.source != "error" and took_effect(step, self._rules):
                    writes.add(step.arguments)
        return writes
