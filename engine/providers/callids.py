"""Replaces the ids of tool calls with numbers, so that two requests can be compared."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TypeAlias

from replay_engine.jsontext import Json
from replay_engine.providers.tolerant_json import KeyPath, Object, at, put, to_text

FindId: TypeAlias = Callable[[Json], tuple[KeyPath, Json] | None]
"""Gives the path of an item's call id, and the key that pairs call and result. Else `None`."""


class CallIds:
    """Numbers the calls of one conversation, and pairs each result with its call.

    Real runs reuse ids and leave them empty, so a result belongs to the first unanswered call
    with its key in the latest turn.
    """

    def __init__(self) -> None:
        self._count = 0
        self._open: dict[str, list[int]] = {}
        self._answered = False

    def calls(self, items: Iterable[Json], find: FindId) -> list[Json]:
        """The items, with each call numbered."""
        return [
            put(item, found[0], f"call_{self._open_call(to_text(found[1]))}")
            if (found := find(item))
            else item
            for item in items
        ]

    def results(self, items: Iterable[Json], find: FindId) -> list[Json]:
        """The items, with adjacent results numbered and put in the order of their calls."""
        done: list[Json] = []
        for are_results, group in groupby(items, lambda item: find(item) is not None):
            if not are_results:
                done += group
                continue
            keyed = [(to_text(found[1]), found[0], item) for item in group if (found := find(item))]
            # Sorted, so that results whose calls only the provider holds are numbered alike in
            # whichever order they finished.
            keyed.sort(key=lambda entry: entry[0])
            numbered = {self._close_call(key): (path, item) for key, path, item in keyed}
            done += (put(item, path, f"call_{n}") for n, (path, item) in sorted(numbered.items()))
        return done

    def _open_call(self, key: str) -> int:
        if self._answered:
            self._open.pop(key, None)
        self._count += 1
        self._open.setdefault(key, []).append(self._count)
        self._answered = False
        return self._count

    def _close_call(self, key: str) -> int:
        self._answered = True
        if waiting := self._open.get(key):
            return waiting.pop(0)
        self._count += 1
        return self._count


def number_blocks(body: Object, turns: str, blocks: str, call: FindId, result: FindId) -> Object:
    """Numbers a request in which calls and results are blocks of `body[turns][n][blocks]`."""
    if not isinstance(body.get(turns), list):
        return body
    ids = CallIds()
    numbered = [
        turn | {blocks: ids.results(ids.calls(turn[blocks], call), result)}
        if isinstance(at(turn, blocks), list)
        else turn
        for turn in body[turns]
    ]
    return body | {turns: numbered}


def id_at(*path: str) -> FindId:
    """Finds the items that have an id at this path."""
    return lambda item: None if (key := at(item, *path)) is None else (path, key)
