"""Replaces issued call ids with numbers, so that two requests can be compared."""

from collections.abc import Callable, Iterable
from itertools import groupby

from replay_engine.jsontext import Json
from replay_engine.providers.tolerant_json import to_text


class CallIds:
    """Numbers the calls of one conversation, and pairs each result with its call.

    Real runs reuse ids and leave them empty, so a result belongs to the first unanswered call
    with its key in the latest turn.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._open: dict[str, list[int]] = {}
        self._answered = False

    def call(self, key: Json) -> str:
        if self._answered:
            self._open.pop(to_text(key), None)
        self._calls += 1
        self._open.setdefault(to_text(key), []).append(self._calls)
        self._answered = False
        return _label(self._calls)

    def results(
        self,
        items: Iterable[Json],
        key: Callable[[Json], Json],
        relabel: Callable[[Json, str], Json],
    ) -> list[Json]:
        """The items with each stretch of results relabelled and in the order of their calls.

        `key` gives `None` for an item that is no result.
        """
        done: list[Json] = []
        for are_results, stretch in groupby(items, lambda item: key(item) is not None):
            if not are_results:
                done += stretch
                continue
            # Sorted, so that results whose calls only the provider holds are numbered alike in
            # whichever order they finished.
            by_key = sorted(stretch, key=lambda item: to_text(key(item)))
            numbered = [(self._result(to_text(key(item))), item) for item in by_key]
            numbered.sort(key=lambda pair: pair[0])
            done += (relabel(item, _label(number)) for number, item in numbered)
        return done

    def _result(self, key: str) -> int:
        self._answered = True
        if waiting := self._open.get(key):
            return waiting.pop(0)
        self._calls += 1
        return self._calls


def _label(number: int) -> str:
    return f"call_{number}"
