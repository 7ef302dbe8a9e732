"""A foreign run, read but not yet written as events."""

from dataclasses import dataclass, field

from replay_engine.importing.chat.payloads import Reading
from replay_engine.importing.chat.turns import Gaps
from replay_engine.jsontext import Json
from replay_engine.stored import Raised, Stored


@dataclass(frozen=True, slots=True)
class DraftStep:
    """A model call has `exchange`. The others have `name`, `arguments` and perhaps `result`."""

    kind: str
    name: str = ""
    arguments: Json = None
    result: Stored | None = None
    lacks_arguments: bool = False
    exchange: Reading | None = None
    error: Raised | None = None
    start_us: int | None = None
    end_us: int | None = None
    parent: int | None = None
    """The place, in `Draft.steps`, of the tool inside which it was made."""
    agent: str = ""
    parallel: bool = False
    """Whether it has no fixed order with the steps around it."""


@dataclass(frozen=True, slots=True)
class Draft:
    origin: str
    name: str
    identity: Json
    """What the source said of the run, however the file was saved. The run's id is its digest."""
    input: dict[str, Json]
    output: Json
    steps: list[DraftStep]
    gaps: Gaps
    tags: dict[str, str] = field(default_factory=dict)
    start_us: int | None = None
    end_us: int | None = None
    error: Raised | None = None
    unfinished: str | None = None
    """Why the source does not hold the run's end, if it does not."""
