"""A span, as every tracing format is read: one timed operation in a tree."""

import base64
import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace

from replay_engine.importing.fields import Malformed, scalars
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj


@dataclass(frozen=True, slots=True)
class Span:
    """All or part of a span. Parts with the same id are merged, so any field may be missing.

    Every field is plain JSON, because spans wait on disk until their trace is whole.
    """

    source: str
    """`otel`, `langfuse` or `langsmith`."""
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
    attributes: dict[str, Json] = field(default_factory=dict)
    events: list[dict[str, Json]] = field(default_factory=list)
    """The fields of each, with its name under `event.name`."""
    stated: dict[str, Json] = field(default_factory=dict)
    """What the format says outside attributes: `kind`, `input`, `output`, `model`, `label`,
    `request` (parameters and tools), `usage` and `call_id`."""
    tags: dict[str, str] = field(default_factory=dict)
    provider_usage: Json = None
    """The provider's own usage object, where the format keeps it apart from the response."""

    def identity(self) -> tuple[Json, ...]:
        """What the run's id is made from. The id of an imported trace must never change."""
        return astuple(self)[:14]  # up to `tags`: a new field goes after it


HEADER = ""
"""The id of a span that describes its whole trace, and is no part of the tree."""


def merged(parts: Iterable[Span]) -> list[Span]:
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
            stated=known.stated | part.stated,
            tags=known.tags | part.tags,
            provider_usage=part.provider_usage or known.provider_usage,
        )
    return list(spans.values())


_SCALARS = ("trace", "parent", "name", "start_us", "end_us", "error", "error_type", "scope")


def present(**values: Json) -> dict[str, Json]:
    return {name: value for name, value in values.items() if value is not None}


def otel_id(text: str | None) -> str | None:
    """An id in hexadecimal. Protobuf's own JSON, and so Tempo's, gives it in base64."""
    if text and re.fullmatch(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==", text):
        text = base64.b64decode(text).hex()
    text = (text or "").removeprefix("0x")
    # Jaeger drops leading zeros, and an id of zeros alone means that there is none.
    return (text.lower().lstrip("0") if re.fullmatch(r"[0-9a-fA-F]+", text) else text) or None


def otel_span(
    trace: str | None,
    span_id: str | None,
    parent: str | None,
    status: Json,
    resource: dict[str, Json],
    span: Span,
) -> Span:
    """Completes `span` with what all of OpenTelemetry's encodings have in common."""
    if not trace or not span_id:
        raise Malformed(f"the span {span.name or ''!r} has no {'span' if trace else 'trace'} id")
    fields = tj.load_dict(status) or {"code": status}
    exception = next((e for e in span.events if e.get("event.name") == "exception"), {})
    code = (tj.first_text(fields, "code", "status_code", "statusCode") or "").upper()
    failed = code == "2" or code.endswith("ERROR") or "error.type" in span.attributes
    message = tj.first_text(exception, "exception.message") or tj.first_text(
        fields, "message", "description"
    )
    error_type = tj.first_text(exception, "exception.type") or tj.first_text(
        span.attributes, "error.type"
    )
    known = {**resource, **span.attributes}
    tags = {tag: value for tag, keys in _TAGS.items() if (value := tj.first_text(known, *keys))}
    return replace(
        span,
        trace=otel_id(trace) or "0",
        id=otel_id(span_id) or "0",
        parent=otel_id(parent),
        error=(message or "") if failed else None,
        error_type=error_type if failed else None,
        tags=({} if otel_id(parent) else _labels(span)) | tags | {"trace_id": _shown(trace)},
    )


def _labels(root: Span) -> dict[str, str]:
    """What the user attached to a trace through OpenInference."""
    labels = [
        label for label in tj.load_list(root.attributes.get("tag.tags")) if isinstance(label, str)
    ]
    return scalars(dict.fromkeys(labels, True) | tj.load_dict(root.attributes.get("metadata")))


def _shown(trace: str) -> str:
    """The trace's id as other tools show it, so that the tag finds it there."""
    canonical = otel_id(trace) or "0"
    is_wide = len(canonical) > 16 or len(trace) >= 24
    return canonical.zfill(32) if is_wide and re.fullmatch(r"[0-9a-f]+", canonical) else canonical


_TAGS = {
    "service": ("service.name",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "conversation": ("gen_ai.conversation.id", "session.id", "langfuse.session.id"),
    "user": ("user.id", "enduser.id", "langfuse.user.id"),
}
