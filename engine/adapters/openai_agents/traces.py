"""The SDK's trace exporter. It belongs to no run, and a replay gives it nothing to send."""

from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.capture.boundary import entered, for_real


def patch(module: ModuleType) -> None:
    processor = module.BatchTraceProcessor
    wrap(processor, "_export_batches", _export)
    # Dropped before they are queued: the queue may be sent after the replay has ended.
    wrap(processor, "on_trace_start", _enqueue)
    wrap(processor, "on_span_end", _enqueue)


def _export(method: Any, /, *args: Any, **kwargs: Any) -> None:
    with entered(None):
        method(*args, **kwargs)


def _enqueue(method: Any, /, *args: Any, **kwargs: Any) -> None:
    for_real(method, lambda *_, **__: None)(*args, **kwargs)
