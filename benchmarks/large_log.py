"""Fills a log with many runs, by recording one and copying it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory

import replay_engine
from replay_engine.clock import new_id, now_us
from replay_engine.log import open_log
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import Settings
from tests.kafka.servers import Broker

AGENT = "benchmarks.large_log:clerk"


@replay_engine.tool(effect="read")
def look_up(order: int) -> dict[str, object]:
    return {"order": order, "history": [f"step {n} of order {order}" for n in range(40)]}


@replay_engine.agent
def clerk(orders: int) -> int:
    return sum(len(look_up(order)) for order in range(orders))


@contextmanager
def broker_url() -> Iterator[str]:
    """The broker in `$REPLAY_ENGINE_TEST_KAFKA`, or else one of our own."""
    if address := environ.get("REPLAY_ENGINE_TEST_KAFKA"):
        yield f"kafka://{address}"
        return
    with TemporaryDirectory() as folder, Broker(folder) as broker:
        yield broker.url


def fill(settings: Settings, runs: int) -> list[str]:
    """Appends runs of eight events each, and returns their ids."""
    template, ids = recorded_events(), []
    with open_log(settings, create=True) as log:

        def copies() -> Iterator[TraceEvent]:
            for _ in range(runs):
                ids.append(new_id())
                own = {"run_id": ids[-1], "timestamp_us": now_us()}
                yield from (event.model_copy(update=own) for event in template)

        events = copies()
        while batch := list(islice(events, 4000)):
            log.append(settings.topic, batch)
    return ids


def recorded_events() -> tuple[TraceEvent, ...]:
    """The events of one run of `clerk`."""
    with TemporaryDirectory() as folder:
        replay_engine.configure(log=Path(folder, "log.db"))
        clerk(3)
        replay_engine.flush()
        [entry] = replay_engine.list_runs()
        return replay_engine.load_run(entry.id).events
