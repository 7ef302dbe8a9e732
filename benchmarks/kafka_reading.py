"""Reading and folding runs from Apache Kafka, against a bare kafka-python and fastavro loop."""

import io
import sys
import time
from collections.abc import Callable
from itertools import islice

import fastavro
from kafka import KafkaConsumer, TopicPartition

from benchmarks.large_log import broker_url, fill
from replay_engine.clock import new_id
from replay_engine.runs.selection import Selection
from replay_engine.schemas.codec import TRACE
from replay_engine.settings import Settings
from replay_engine.store.reader import select_runs

RUNS = 10_000
EVENTS = 8 * RUNS
TARGET = 0.5


def bare(settings: Settings) -> int:
    servers = settings.log.removeprefix("kafka://")
    with KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(settings.topic, 0)])
        return sum(
            bool(fastavro.schemaless_reader(io.BytesIO(record.value[10:]), TRACE.parsed))
            for record in islice(consumer, EVENTS)
        )


def folded(settings: Settings) -> int:
    return sum(len(run.events) for run in select_runs(settings, Selection()) if run.steps)


def events_per_second(read: Callable[[Settings], int], settings: Settings) -> float:
    started = time.perf_counter()
    assert read(settings) == EVENTS
    return EVENTS / (time.perf_counter() - started)


def main() -> int:
    with broker_url() as url:
        settings = Settings(log=url, topic=f"bench-{new_id()}")
        fill(settings, RUNS)
        rounds = [[events_per_second(read, settings) for read in (bare, folded)] for _ in range(3)]
    theirs, ours = map(max, zip(*rounds, strict=True))
    print(f"a bare loop reads {theirs:,.0f} events a second")
    print(f"reading and folding: {ours:,.0f}, or {ours / theirs:.2f} of that (target {TARGET})")
    return ours / theirs < TARGET


if __name__ == "__main__":
    sys.exit(main())
