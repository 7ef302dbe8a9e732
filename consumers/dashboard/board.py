"""Every replay in the results topic, and the latest events for those who listen."""

import json
import os
from collections import deque
from itertools import islice
from typing import NamedTuple, cast

from replay_engine.errors import UsageError
from replay_engine.jsontext import Json
from replay_engine.log.protocol import Entry
from replay_engine.results.index import ReplayIndex
from replay_engine.schemas.results import ResultEvent

_FEED_CHARACTERS = 16 << 20


class NotFoundError(UsageError):
    """An address names a replay, a group, a run or a step that is not there."""


def event_document(event: ResultEvent) -> Json:
    """As `--json` prints it."""
    return event.model_dump(mode="json")


class Item(NamedTuple):
    id: str
    replay_id: str
    kind: str
    data: str


class Feed:
    """The latest events, numbered so that a listener can resume."""

    def __init__(self) -> None:
        self._items: deque[Item] = deque()
        self._characters = 0
        self._count = 0
        # Numbers start again with the process, and with each fresh reading of the topic.
        self._epoch = os.urandom(4).hex()

    @property
    def last_id(self) -> str:
        return f"{self._epoch}-{self._count}"

    def add(self, event: ResultEvent) -> None:
        self._count += 1
        data = json.dumps(event_document(event))
        self._items.append(Item(self.last_id, event.replay_id, event.kind, data))
        self._characters += len(data)
        while self._characters > _FEED_CHARACTERS:
            self._characters -= len(self._items.popleft().data)

    def after(self, last_id: str) -> list[Item] | None:
        """What has come since, or `None` if not all of it is still here."""
        epoch, _, number = last_id.partition("-")
        if epoch != self._epoch or not number.isdecimal() or len(number) > 18:
            return None
        behind = self._count - int(number)
        if not 0 <= behind <= len(self._items):
            return None
        return list(islice(reversed(self._items), behind))[::-1]


class Board:
    kinds = frozenset({"divergence", "verdict", "summary"})

    def __init__(self) -> None:
        self.replays: dict[str, ReplayIndex] = {}
        self.feed = Feed()

    def clear(self) -> None:
        if self.replays:
            self.replays, self.feed = {}, Feed()

    def add(self, entry: Entry, live: bool) -> None:
        replay_id = cast(ResultEvent, entry.event).replay_id
        if replay_id not in self.replays:
            self.replays[replay_id] = ReplayIndex(replay_id)
        events = self.replays[replay_id].add(entry)
        for event in events if live else ():
            self.feed.add(event)

    def newest_first(self) -> list[ReplayIndex]:
        known = (replay for replay in self.replays.values() if replay.revision)
        return sorted(known, key=lambda replay: replay.latest_us, reverse=True)

    def replay(self, replay_id: str) -> ReplayIndex:
        if replay_id not in self.replays:
            raise NotFoundError(f"There is no replay {replay_id!r} in the results topic.")
        return self.replays[replay_id]
