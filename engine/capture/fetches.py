"""One-off fetches: what a process downloads once and keeps, such as a tokenizer's vocabulary.

Which run makes such a request, if any does, is chance, so it is no step. Each run stores what its
process has fetched so far. A large answer is stored in one run a day, and the others name that run.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from replay_engine.calls import Fetched
from replay_engine.clock import id_time_us, now_us
from replay_engine.jsontext import dumps
from replay_engine.permission import permitted
from replay_engine.stored import Stored

FetchFinder: TypeAlias = Callable[[str, str | None], Fetched | None]
"""Searches other runs. It takes a fetch's key, and the id of the run that holds it, if known."""

_MAX_REPEATED = 4 << 10
_MAX_KEPT = 32
_RENEW_US = 24 * 3600 * 10**6

_lock = threading.RLock()
_latest: dict[str, Fetched] = {}
_finders: list[FetchFinder] = []


def remember(key: str, result: Stored) -> None:
    """Keeps a real answer for the runs of this process."""
    with _lock:
        if key in _latest and _latest[key].result == result.to_json():
            return
        if key in _latest or len(_latest) < _MAX_KEPT:
            large = len(dumps(result.value)) > _MAX_REPEATED
            _latest[key] = Fetched(result.to_json(), held_by="" if large else None)


def to_store(run_id: str) -> dict[str, Fetched]:
    """What a run that is ending stores of the process's fetches."""
    stored = {}
    with _lock:
        for key, fetched in list(_latest.items()):
            if fetched.held_by is None:
                stored[key] = fetched
            elif now_us() - (id_time_us(fetched.held_by) or 0) > _RENEW_US:
                stored[key] = _latest[key] = replace(fetched, held_by=run_id)
            else:
                stored[key] = Fetched(held_by=fetched.held_by)
    return stored


def recorded_result(key: str, own: Fetched | None) -> Stored | None:
    """In a replay, the recorded answer. `own` is what the baseline says of it. It may block."""
    if (own is None or own.result is None) and _finders:
        with permitted():
            own = _finders[0](key, own.held_by if own else None)
    return Stored.from_json(own.result) if own and own.result else None


@contextmanager
def finding_with(finder: FetchFinder) -> Iterator[None]:
    """Says where a replay finds what its baseline does not hold. The outermost block decides."""
    _finders.append(finder)
    try:
        yield
    finally:
        _finders.remove(finder)
