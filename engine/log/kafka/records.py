"""Converts events to Kafka records and back, splitting those too large for one into chunks."""

import re
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from replay_engine.log.blocks import MAX_EVENT_BYTES
from replay_engine.log.kafka.registry import Registry
from replay_engine.log.protocol import BadRecord, Entry
from replay_engine.schemas import codec
from replay_engine.schemas.codec import CodecError
from replay_engine.schemas.trace import Chunk

CHUNK_BYTES = 512 << 10
MAX_CHUNKS = MAX_EVENT_BYTES // CHUNK_BYTES
FORMAT_HEADER = "replay-engine-format"

_MAX_PENDING_BYTES = 4 * MAX_EVENT_BYTES
_CHUNK_TIMEOUT_MS = 15 * 60 * 1000
_BY_NAME = {schema.name.encode(): schema for schema in codec.SCHEMAS}


class KafkaRecord(NamedTuple):
    key: bytes | None
    value: bytes
    headers: Sequence[tuple[str, bytes]]


def to_records(topic: str, key: str, value: bytes, registry: Registry | None) -> list[KafkaRecord]:
    """The records for one encoded event. A result event is never split."""
    schema = next((one for one in codec.SCHEMAS if value.startswith(one.header)), codec.RESULT)
    values = _split(value) if len(value) > CHUNK_BYTES and schema is codec.TRACE else [value]
    if registry:
        values = [codec.to_confluent(value, registry.id_of(topic, schema)) for value in values]
    headers = [(FORMAT_HEADER, schema.name.encode())]
    return [KafkaRecord(key.encode(), value, headers) for value in values]


def _split(value: bytes) -> list[bytes]:
    identity = codec.decode(value).model_dump(include={"run_id", "seq", "timestamp_us"})
    bodies = [value[at : at + CHUNK_BYTES] for at in range(0, len(value), CHUNK_BYTES)]
    return [
        codec.encode(Chunk(**identity, chunk_index=n, chunk_count=len(bodies), body=body))
        for n, body in enumerate(bodies)
    ]


@dataclass(slots=True)
class _ChunkedEvent:
    offset: int
    key: bytes | None
    count: int
    seen_ms: int
    bodies: list[bytes] = field(default_factory=list)


class RecordDecoder:
    """Turns one partition's records, in order, into entries.

    An event's chunks may lie among other runs' records, and a retry may send them again. An event
    whose first chunk lies before the start of reading is skipped.
    """

    def __init__(
        self,
        topic: str,
        partition: int,
        registry: Registry | None,
        kinds: Collection[str] | None = None,
    ) -> None:
        self._topic = topic
        self._partition = partition
        self._registry = registry
        self._kinds = kinds
        self._partials: dict[tuple[str, int, int], _ChunkedEvent] = {}
        self._pending_bytes = 0
        self._finished: deque[tuple[str, int, int]] = deque(maxlen=256)

    @property
    def unfinished(self) -> int | None:
        """The offset of the oldest event that still lacks chunks."""
        return next((partial.offset for partial in self._partials.values()), None)

    def feed(self, record: Any) -> list[Entry | BadRecord]:
        """The entries that this record completes. Raises `LogError` if the registry is down."""
        found = self._evict(record.timestamp) if self._partials else []
        offset, value = record.offset, record.value or b""
        if len(value) > MAX_EVENT_BYTES:
            reason = f"it unpacks to more than {MAX_EVENT_BYTES >> 20} MiB"
            return [*found, self._bad(offset, record.key, None, reason)]
        try:
            if value.startswith(codec.CONFLUENT):
                value = self._unframe(value, record)
            if not self._wanted(value):
                return found
            event = codec.decode(value)
            if isinstance(event, Chunk):
                if (partial := self._collect(event, record)) is None:
                    return found
                offset = partial.offset
                if isinstance(event := codec.decode(b"".join(partial.bodies)), Chunk):
                    raise CodecError("its chunks hold another chunk")
        except CodecError as error:
            reason = _newer_format(record) or str(error)
            found.append(self._bad(offset, record.key, record.value, reason))
        else:
            found.append(Entry(self._partition, offset, event, record.timestamp * 1000))
        return found

    def resolve(self, records: Sequence[Any]) -> None:
        """Fetches these records' schemas from the registry now, so that `feed` cannot fail."""
        if self._registry is not None:
            for record in records:
                with suppress(CodecError):
                    self._unframe(record.value or b"", record)

    def _wanted(self, value: bytes) -> bool:
        if self._kinds is None:
            return True
        kind = codec.peek_kind(value)
        return kind in self._kinds or kind in (None, "chunk")

    def _unframe(self, value: bytes, record: Any) -> bytes:
        schema_id = codec.confluent_id(value)
        if schema_id is None:
            return value
        if schema := _BY_NAME.get(_format(record)):
            return codec.from_confluent(value, schema)
        if self._registry is None or _newer_format(record):
            raise CodecError(
                f"it is in Confluent framing (schema id {schema_id}) and replay-engine did not "
                "write it; if it is an event all the same, pass --schema-registry"
            )
        return codec.from_confluent(value, self._registry.schema_of(schema_id))

    def _collect(self, chunk: Chunk, record: Any) -> _ChunkedEvent | None:
        """Stores a chunk. Returns all the chunks of its event if it was the last."""
        if not 0 <= chunk.chunk_index < chunk.chunk_count <= MAX_CHUNKS:
            raise CodecError(
                f"it claims to be chunk {chunk.chunk_index} of {chunk.chunk_count}, "
                f"and an event has at most {MAX_CHUNKS}"
            )
        if len(chunk.body) > CHUNK_BYTES:
            raise CodecError(f"it is a chunk of more than {CHUNK_BYTES >> 10} KiB")
        identity = (chunk.run_id, chunk.seq, chunk.timestamp_us)
        if chunk.chunk_index == 0 and identity not in self._finished and self._wanted(chunk.body):
            fresh = _ChunkedEvent(record.offset, record.key, chunk.chunk_count, record.timestamp)
            self._partials.setdefault(identity, fresh)
        partial = self._partials.get(identity)
        if partial is None:
            return None
        partial.seen_ms = record.timestamp
        if chunk.chunk_index == len(partial.bodies):
            partial.bodies.append(chunk.body)
            self._pending_bytes += CHUNK_BYTES
        if len(partial.bodies) < partial.count:
            return None
        self._finished.append(identity)
        return self._remove(identity)

    def _evict(self, now_ms: int) -> list[Entry | BadRecord]:
        """Drops events that still lack chunks, once they are old or take too much memory.

        Only the latter are returned as bad records. An old one lost its shipper, and the next
        shipper sends it again from its first chunk. Until then its run is incomplete.
        """
        evicted: list[Entry | BadRecord] = []
        for identity, partial in list(self._partials.items()):
            if now_ms - partial.seen_ms > _CHUNK_TIMEOUT_MS:
                self._remove(identity)
            elif self._pending_bytes > _MAX_PENDING_BYTES:
                self._remove(identity)
                reason = f"only {len(partial.bodies)} of its {partial.count} chunks arrived"
                evicted.append(self._bad(partial.offset, partial.key, None, reason))
        return evicted

    def _remove(self, identity: tuple[str, int, int]) -> _ChunkedEvent:
        partial = self._partials.pop(identity)
        self._pending_bytes -= CHUNK_BYTES * len(partial.bodies)
        return partial

    def _bad(self, offset: int, key: bytes | None, value: bytes | None, reason: str) -> BadRecord:
        return BadRecord(self._topic, self._partition, offset, key, value, reason)


def _format(record: Any) -> bytes:
    return dict(record.headers).get(FORMAT_HEADER) or b""


def _newer_format(record: Any) -> str | None:
    match = re.fullmatch(rb"[a-z]{1,20}\.v(\d{1,6})", _format(record))
    if match is None or int(match[1]) <= codec.FORMAT_VERSION:
        return None
    return f"a newer replay-engine wrote it (format {match[0].decode()}); upgrade to read it"
