"""An index of what tools have answered across runs, for `--on-miss history` and the simulator.

It is built in one pass. Answers go to a temporary file, and memory holds a few numbers for each
distinct call.
"""

import hashlib
import os
import pickle
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from replay_engine.calls import Outcome
from replay_engine.errors import CorruptRunError
from replay_engine.jsontext import Json, dumps
from replay_engine.rules import Rules
from replay_engine.runs.details import ActedOn
from replay_engine.runs.run import Run
from replay_engine.runs.staleness import Writes
from replay_engine.runs.steps import ToolStep, ValueStep, took_effect
from replay_engine.stored import Stored

_DIGEST_BYTES = 16
_EXAMPLES = {False: 6, True: 3}
"""How many calls of each tool are kept as examples: of those that worked, and that failed."""


class Precedent(NamedTuple):
    """What the recordings say about one call."""

    digests: frozenset[bytes] = frozenset()
    """Of its different answers, up to two."""
    outcome: Outcome | None = None
    """An answer that no write of its own run had affected, if there is one."""

    def merged(self, other: "Precedent") -> "Precedent":
        return Precedent(self.digests | other.digests, self.outcome or other.outcome)


class Example(NamedTuple):
    """One recorded call of a tool."""

    arguments: Json
    outcome: Outcome
    failed: bool


class History(Protocol):
    """Any thread may ask. A worker's questions go to its parent."""

    def precedent(self, key: bytes) -> Precedent:
        """The answers to the call that has this `call_key`."""

    def examples(self, scope: str, tool: str) -> list[Example]:
        """A few different calls of the tool, with some that failed."""


class Observation(NamedTuple):
    """A recorded call whose answer history may use."""

    step: ToolStep
    key: bytes
    digest: bytes
    is_stale: bool
    """Whether its run had written to what it reads."""

    @property
    def can_lend(self) -> bool:
        """What it changed in its own run's state would be wrong in another's."""
        return not self.is_stale and not (self.step.answer and self.step.answer.state)


def scope_of(run: Run, by: str | None) -> str:
    """Runs borrow only from those of the same scope. One that lacks the tag `by` stands alone."""
    if by is None:
        return ""
    return f"tag {run.tags[by]}" if by in run.tags else f"run {run.id}"


def call_key(scope: str, tool: str, arguments: str, acted_on: ActedOn) -> bytes:
    """Equal for calls that ask the same. `arguments` is their `Rules.key`."""
    context = acted_on.model_dump(exclude_defaults=True)
    return _digest([scope, tool, arguments, Rules().key(context) if context else ""])


def observations(run: Run, rules: Rules, by: str | None) -> Iterator[Observation]:
    """The run's answered calls of tools that are not declared to be writes."""
    scope, writes = scope_of(run, by), Writes()
    for step in run.steps:
        if not isinstance(step, ToolStep):
            continue
        declared = rules.declared_effect(step.name, step.call.effect)
        if declared != "write" and _is_real(step) and not step.stored_arguments.lost:
            assert step.answer is not None
            arguments = rules.key(step.arguments, rules.ignored(step.name, step.call.ignore))
            key = call_key(scope, step.name, arguments, run.typed_details.acted_on_at(step.index))
            stale = declared != "none" and writes.affect(step.arguments, step.answer.payload)
            answer = str(step.error) if step.error else [Rules().key(step.result)]
            yield Observation(step, key, _digest(answer), stale)
        if declared in ("write", None) and took_effect(step, rules):
            writes.add(step.arguments)


class HistoryIndex:
    """A `History` of the runs that are added to it. Adding a run twice changes nothing."""

    def __init__(self, rules: Rules, by: str | None, runs: Iterable[Run] = ()) -> None:
        self._rules, self._by = rules, by
        self._file = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115
        self._lock = threading.Lock()
        self._calls: dict[bytes, tuple[bytes, int | None]] = {}
        """By key: the digests of its answers in a row, and where a lendable one lies."""
        self._examples: dict[tuple[str, str, bool], dict[bytes, int]] = defaultdict(dict)
        weakref.finalize(self, self._file.close)
        for run in runs:
            self.add(run)

    def add(self, run: Run) -> None:
        with self._lock, suppress(CorruptRunError, ValueError):
            for one in observations(run, self._rules, self._by):
                digests, offset = self._calls.get(one.key, (b"", None))
                if one.digest != digests and len(digests) <= _DIGEST_BYTES:
                    digests += one.digest
                if offset is None and one.can_lend and len(digests) == _DIGEST_BYTES:
                    offset = self._write(_outcome(one.step))
                self._calls[one.key] = digests, offset
            for step in run.steps:
                if step.kind != "model" and _is_real(step):
                    self._add_example(scope_of(run, self._by), step)

    def precedent(self, key: bytes) -> Precedent:
        with self._lock:
            digests, offset = self._calls.get(key, (b"", None))
            parts = frozenset(filter(None, (digests[:_DIGEST_BYTES], digests[_DIGEST_BYTES:])))
            return Precedent(parts, None if offset is None else self._read(offset))

    def examples(self, scope: str, tool: str) -> list[Example]:
        with self._lock:
            kept = (self._examples.get((scope, tool, failed), {}) for failed in _EXAMPLES)
            return [self._read(offset) for offsets in kept for offset in offsets.values()]

    def _add_example(self, scope: str, step: ToolStep | ValueStep) -> None:
        failed = step.status == "failed" or self._rules.is_failure(step.name, step.result)
        kept = self._examples[scope, step.name, failed]
        if len(kept) < _EXAMPLES[failed] and not step.stored_result.lost:
            if (digest := _digest([step.arguments, step.result, str(step.error)])) not in kept:
                kept[digest] = self._write(Example(step.arguments, _outcome(step), failed))

    def _write(self, value: Outcome | Example) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file)
        return offset

    def _read(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


def _is_real(step: ToolStep | ValueStep) -> bool:
    """Whether the tool itself gave a whole answer. An accepted run may hold a stub's."""
    return step.status in ("ok", "failed") and step.substitute is None


def _outcome(step: ToolStep | ValueStep) -> Outcome:
    assert step.answer is not None
    result = Stored.parse(step.answer.payload, step.answer.types)
    return Outcome("failed" if step.error else "ok", result, error=step.error)


def _digest(value: Json) -> bytes:
    return hashlib.blake2b(dumps(value).encode(), digest_size=_DIGEST_BYTES).digest()
