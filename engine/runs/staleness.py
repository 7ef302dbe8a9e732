"""Whether a write may have changed what a read would answer. Only their arguments can show that."""

import re
from collections.abc import Iterator

from replay_engine.jsontext import Json

_ID_KEY = re.compile(r"(?:^|_)(?:id|ID)s?$|[a-z]Ids?$")


class Writes:
    """The writes that a run has made so far, by what they name."""

    def __init__(self) -> None:
        self._any = False
        self._values: set[str] = set()
        self._ids: set[str] = set()

    def add(self, arguments: Json) -> None:
        self._any = True
        self._values.update(_values(arguments))
        for key, value in arguments.items() if isinstance(arguments, dict) else ():
            if _ID_KEY.search(key):
                self._ids.update(_values(value))

    def affect(self, arguments: Json, answer: str | None) -> bool:
        """Whether a read with these arguments, and this answer as JSON text, may be out of date.

        It may if it shares a value with a write, if its answer holds an id that was written to, or
        if it has no arguments, like `get_cart()`, and so could be about anything.
        """
        if not self._any:
            return False
        named = set(_values(arguments))
        if not named or not named.isdisjoint(self._values):
            return True
        return any(re.search(rf"(?<!\w){re.escape(one)}(?!\w)", answer or "") for one in self._ids)


def _values(value: Json) -> Iterator[str]:
    """The texts and whole numbers inside a value. An id may be passed as either."""
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _values(member)
    elif type(value) in (str, int) and value != "":
        yield str(value)
