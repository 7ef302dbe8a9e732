"""What a spool reports about itself."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Backlog:
    """The events that wait for one cluster."""

    log: str
    events: int
    oldest_us: int
    error: str | None
    """Why the latest try failed, if it did."""


@dataclass(frozen=True, slots=True)
class SetAside:
    """Events that will not be sent again, for one reason."""

    topic: str
    reason: str
    events: int


@dataclass(frozen=True, slots=True)
class SpoolStatus:
    path: str
    backlogs: tuple[Backlog, ...] = ()
    bytes: int = 0
    """The size of what waits and of what is set aside, compressed."""
    dropped_runs: int = 0
    """Runs that were not recorded because the spool or its disk was full."""
    set_aside: tuple[SetAside, ...] = ()
    delivered: int = 0
    """From `ship`: the events that it delivered."""

    @property
    def events(self) -> int:
        """How many wait."""
        return sum(backlog.events for backlog in self.backlogs)

    @property
    def set_aside_events(self) -> int:
        return sum(group.events for group in self.set_aside)
