"""Prometheus metrics. A collector reads counts that are kept anyway, and only when scraped."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from replay_engine.clock import now_us
from replay_engine.errors import LogError, UsageError
from replay_engine.log import spool_status
from replay_engine.recording import counters
from replay_engine.settings import Settings, configured_settings

__all__ = ["RecorderCollector"]

_RECORDER = {
    "runs_recorded": "Runs that this process has recorded.",
    "runs_sampled_out": "Runs that sample= left out.",
    "runs_dropped": "Runs that were not recorded for lack of room.",
    "events_dropped": "Events that could not be written.",
    "failures": "Failures of the recorder itself.",
}


class RecorderCollector(Collector):
    """This process's recorder and its spool: `REGISTRY.register(RecorderCollector())`."""

    def collect(self) -> Iterator[Metric]:
        for name, count in counters.snapshot().items():
            yield counter(f"recorder_{name}", _RECORDER.get(name, name), count)
        yield from SpoolCollector(configured_settings()).collect()


class SpoolCollector(Collector):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def collect(self) -> Iterator[Metric]:
        try:
            spool = spool_status(self._settings)
        except LogError:
            # Raising would cost an application all its other metrics.
            return
        oldest = min((backlog.oldest_us for backlog in spool.backlogs), default=None)
        age = 0 if oldest is None else (now_us() - oldest) / 1e6
        yield gauge("spool_events", "Events that wait for the broker.", spool.events)
        yield gauge("spool_bytes", "The spool's size.", spool.bytes)
        yield gauge("spool_age_seconds", "How long the oldest event has waited.", age)
        yield gauge("spool_set_aside_events", "Events the broker refused.", spool.set_aside_events)
        yield counter("spool_dropped_runs", "Runs dropped when it was full.", spool.dropped_runs)


@contextmanager
def metrics_server(collector: Collector, host: str, port: int) -> Iterator[None]:
    """Serves `/metrics` from a thread while the block lasts."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise UsageError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Choose another --metrics-port or --metrics-host."
        ) from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


def gauge(
    name: str, meaning: str, value: float | None = None, labels: list[str] | None = None
) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"replay_engine_{name}", meaning, value, labels)


def counter(
    name: str, meaning: str, value: float | None = None, labels: list[str] | None = None
) -> CounterMetricFamily:
    return CounterMetricFamily(f"replay_engine_{name}", meaning, value, labels)
