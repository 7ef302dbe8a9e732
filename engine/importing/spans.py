"""The `Span` into which every tracing format is read, and the buffer that groups spans by trace."""

import json
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field, replace
from typing import Literal, TypeAlias

from replay_engine.importing.records import Place
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

SpanKind: TypeAlias = Literal["model", "tool", "agent", "embedding", "retrieval"]

HEADER = ""
"""The id of a span that describes its whole trace, and is no part of the tree."""
_SCALARS = ("trace", "parent", "name", "start_us", "end_us", "error", "error_type", "scope")
_IN_MEMORY = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Span:
    """All or part of a span. Parts with the same id are merged, so any field may be missing.

    Every field is plain JSON, because spans wait on disk until their trace is whole.
    """

    source: str
    """The family of formats, such as `otel`, `langfuse` or `langsmith`. It scopes the trace's id.
    """
    trace: str | None
    id: str
    parent: str | None = None
    name: str | None = None
    start_us: int | None = None
    end_us: int | None = None
    error: str | None = None
    error_type: str | None = None
    scope: str | None = None
    """The instrumentation that made it."""
    attributes: tj.Object = field(default_factory=dict)
    events: list[tj.Object] = field(default_factory=list)
    """The fields of each, with its name under `event.name`."""
    native: tj.Object = field(default_factory=dict)
    """What the format has in fields of its own, not in attributes: `kind`, `input`, `output`,
    `model`, `label`, `request` (parameters and tools), `usage` and `call_id`."""
    tags: dict[str, str] = field(default_factory=dict)
    provider_usage: Json = None
    """The provider's own usage object, where the format keeps it apart from the response."""

    def identity(self) -> tuple[Json, ...]:
        """What the run's id is made from. The id of an imported trace must never change."""
        return astuple(self)[:14]  # up to `tags`: a new field goes after it


def merge_parts(parts: Iterable[Span]) -> list[Span]:
    """One span for each id. Later parts win, but never erase what earlier ones said."""
    spans: dict[str, Span] = {}
    for part in parts:
        known = spans.setdefault(part.id, part)
        if known is part:
            continue
        given = {name: value for name in _SCALARS if (value := getattr(part, name)) is not None}
        spans[part.id] = replace(
            known,
            **given,
            attributes=known.attributes | part.attributes,
            events=known.events + [event for event in part.events if event not in known.events],
            native=known.native | part.native,
            tags=known.tags | part.tags,
            provider_usage=part.provider_usage or known.provider_usage,
        )
    return list(spans.values())


class SpanBuffer:
    """Holds spans in a temporary file, since the input's last line may add to its first trace."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (see `close`)
        self._traces: dict[tuple[str, str], array[int]] = {}
        self._orphans = array("q")

    def add(self, span: Span, place: Place) -> None:
        if span.trace is None:
            self._orphans.append(self._file.tell())
        else:
            self._traces.setdefault((span.source, span.trace), array("q")).append(self._file.tell())
        row = [place.file, place.line, *(getattr(span, name) for name in span.__slots__)]
        self._file.write(json.dumps(row).encode() + b"\n")

    def traces(self) -> Iterator[tuple[Place, list[Span]]]:
        """Each trace's spans in the order read, and where the first was."""
        if self._orphans:
            self._assign_orphans()
        for offsets in self._traces.values():
            rows = [self._read(offset) for offset in sorted(offsets)]
            yield rows[0][0], [span for _, span in rows]

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int) -> tuple[Place, Span]:
        self._file.seek(offset)
        file, line, *values = json.loads(self._file.readline())
        return Place(file, line), Span(*values)

    def _assign_orphans(self) -> None:
        """Finds the trace of each span that names none, such as a LangSmith patch."""
        trace_of = {
            self._read(offset)[1].id: trace
            for (_, trace), offsets in self._traces.items()
            for offset in offsets
        }
        orphans = (self._read(offset)[1] for offset in self._orphans)
        parent_of = {span.id: span.parent for span in orphans if span.parent}
        for offset in self._orphans:
            span = self._read(offset)[1]
            top, seen = span.id, {span.id}
            while top not in trace_of and parent_of.get(top, top) not in seen:
                seen.add(top := parent_of[top])
            key = (span.source, trace_of.get(top, top))
            self._traces.setdefault(key, array("q")).append(offset)
