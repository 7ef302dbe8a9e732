"""Ambient answers: those that a program asks for once and caches, such as an MCP server's tools.

Which run happens to ask, if any does, is chance, so these cannot be steps. Instead every run stores
the latest ambient answers that its process has seen, and a replay may ask for them any number of
times.
"""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from replay_engine.calls import AmbientAnswers
from replay_engine.jsontext import Json

_MAX_CACHED = 64


class Question(NamedTuple):
    """What is asked, and of whom. The fields are those of `AmbientAnswers`."""

    what: str
    source: str
    akin: str


_lock = threading.RLock()
_latest: dict[Question, Json] = {}
"""The process's most recent answers, oldest first."""
_first_run: Callable[[], Sequence[AmbientAnswers]] | None = None


class AmbientState:
    """The ambient answers of one run. In a replay, `recorded` holds the baseline's."""

    def __init__(self, recorded: Sequence[AmbientAnswers] | None = None) -> None:
        self._recorded = recorded
        self._received: dict[Question, list[Json]] = {}
        self._times_asked: Counter[Question] = Counter()

    def record(self, question: Question, answer: Json) -> None:
        """Keeps a real answer for this run, and for the process's later runs."""
        answer = copy.deepcopy(answer)
        with _lock:
            _latest.pop(question, None)
            _latest[question] = answer
            if len(_latest) > _MAX_CACHED:
                del _latest[next(iter(_latest))]
        self._received.setdefault(question, []).append(answer)

    def replay(self, question: Question) -> Json:
        """The recorded answer, or `None`. If it changed during the run, they come in order."""
        entries = (_first_run() if _first_run else ()) if self._recorded is None else self._recorded
        # The same source, or else the only similar one, or else the only one.
        sources = (
            {entry.source for entry in entries if entry.source == question.source},
            {entry.source for entry in entries if entry.akin == question.akin},
            {entry.source for entry in entries},
        )
        source = next((found for found in sources if len(found) == 1), set())
        for entry in entries:
            if entry.source in source and entry.what == question.what:
                turn = min(self._times_asked[question], len(entry.answers) - 1)
                self._times_asked[question] += 1
                return copy.deepcopy(entry.answers[turn])
        return None

    def to_store(self) -> tuple[AmbientAnswers, ...]:
        """The answers to store with the run when it ends."""
        if self._recorded is not None:
            return tuple(self._recorded)
        with _lock:
            known = {question: [answer] for question, answer in _latest.items()}
        for question, answers in list(self._received.items()):
            changed = any(answer != answers[0] for answer in answers)
            known[question] = answers if changed else answers[:1]
        return tuple(AmbientAnswers(*question, answers) for question, answers in known.items())


def answer_outside_runs_from(first_run: Callable[[], Sequence[AmbientAnswers]]) -> None:
    """Says where a replay finds the answers to questions that `--setup` asks before any run."""
    global _first_run
    _first_run = first_run
