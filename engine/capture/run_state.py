"""What a run stores beside its steps, because no replay should be judged by it.

*Issued ids* are those that a framework makes up, and that a diff treats as masked.

*Ambient answers* are those that a program asks for once and caches, such as an MCP server's list
of tools. Which run happens to ask, if any does, is chance. So each run carries the latest that
its process knows, and a replay may ask for them any number of times.

*When a generator yielded* tells a diff which items are reports of parallel tools.
"""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from replay_engine.capture.boundary import Scope, current_scope
from replay_engine.jsontext import Json

_MIN_ID_LENGTH = 24
"""Anything shorter could occur in other text, where masking it would hide a difference."""
_MAX_REMEMBERED = 64
_ISSUED, _HEARD, _RECORDED, _TAKEN = "issued ids", "ambient", "recorded ambient", "ambient taken"
_YIELDED = "yielded at"


class Question(NamedTuple):
    what: str
    source: str
    """Who is asked, as exactly as is known."""
    akin: str
    """The same without what differs between machines."""


_lock = threading.RLock()
_remembered: dict[Question, Json] = {}
_before_any_run: list[Callable[[], Mapping[str, Json]]] = []


def note_issued(identifier: object) -> None:
    """Tells the active run, if there is one, of an id that will differ in a replay."""
    if isinstance(identifier, str) and len(identifier) >= _MIN_ID_LENGTH:
        if scope := current_scope():
            scope.shared.setdefault(_ISSUED, set()).add(identifier)


def note_issued_under(*prefixes: str) -> None:
    """The same for every id that is one of these prefixes and a UUID."""
    if scope := current_scope():
        scope.shared.setdefault(_ISSUED, set()).update(f"{prefix}*" for prefix in prefixes)


def note_yield(scope: Scope) -> None:
    """Counts an item of a generator's output, under the number of events that came before it."""
    counts, seq = scope.shared.setdefault(_YIELDED, {}), scope.handler.seq
    counts[seq] = counts.get(seq, 0) + 1


def remember(question: Question, answer: Json) -> None:
    answer = copy.deepcopy(answer)
    with _lock:
        _remembered.pop(question, None)
        _remembered[question] = answer
        if len(_remembered) > _MAX_REMEMBERED:
            del _remembered[next(iter(_remembered))]
    if scope := current_scope():
        scope.shared.setdefault(_HEARD, {}).setdefault(question, []).append(answer)


def recall(question: Question) -> Json:
    """The recorded answer, or `None`. Where it changed during the run, each in its turn."""
    scope = current_scope()
    if scope is None and not _before_any_run:
        return None
    shared = scope.shared if scope else shared_with(_before_any_run[0]())
    entries = shared.get(_RECORDED, [])
    sources = (
        {entry["source"] for entry in entries if entry["source"] == question.source},
        {entry["source"] for entry in entries if entry["akin"] == question.akin},
        {entry["source"] for entry in entries},
    )
    source = next((found for found in sources if len(found) == 1), set())
    for entry in entries:
        if entry["source"] in source and entry["what"] == question.what:
            taken = shared.setdefault(_TAKEN, {})
            turn = taken[question] = taken.get(question, -1) + 1
            return copy.deepcopy(entry["answers"][min(turn, len(entry["answers"]) - 1)])
    return None


def answer_set_up_from(details: Callable[[], Mapping[str, Json]]) -> None:
    """Has questions that are asked outside any run answered from the `details` of some run."""
    _before_any_run[:] = [details]


def shared_with(details: Mapping[str, Json]) -> dict[str, Any]:
    """The `Scope.shared` with which a replay of a run begins."""
    return {_RECORDED: details.get("ambient", [])}


def asides_of(shared: Mapping[str, Any]) -> dict[str, Json]:
    """What to store with a run that is ending."""
    ambient = shared.get(_RECORDED)
    if ambient is None:
        with _lock:
            heard = {question: [answer] for question, answer in _remembered.items()}
        for question, answers in list(shared.get(_HEARD, {}).items()):
            changed = any(answer != answers[0] for answer in answers)
            heard[question] = answers if changed else answers[:1]
        ambient = [question._asdict() | {"answers": given} for question, given in heard.items()]
    asides = {"issued": sorted(shared.get(_ISSUED, ())), "ambient": ambient}
    if len(counts := shared.get(_YIELDED, {})) > 1:
        asides["yielded_at"] = list(map(list, counts.items()))
    return {name: aside for name, aside in asides.items() if aside}
