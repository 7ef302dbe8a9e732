"""Keeps the SDK's trace exporter out of runs, and gives it nothing to send in a replay."""

from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.capture.boundary import in_scope, unless_replaying


def patch(package: ModuleType) -> None:
    processor = package.tracing.processors.BatchTraceProcessor
    wrap(processor, "_export_batches", _export)
    # Dropped before they are queued: the queue may be sent after the replay has ended.
    wrap(processor, "on_trace_start", _enqueue)
    wrap(processor, "on_span_end", _enqueue)


def _export(method: Any, /, *args: Any, **kwargs: Any) -> None:
    with in_scope(None):
        method(*args, **kwargs)


def _enqueue(method: Any, /, *args: Any, **kwargs: Any) -> None:
    unless_replaying(method, lambda *_, **__: None)(*args, **kwargs)
