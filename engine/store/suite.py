"""The suite file format, an Avro object container, and the reader that turns one into runs.

fastavro's container code is not used, because it picks block boundaries itself, inflates blocks of
any size, and accepts a file that was cut between two blocks.
"""

import hashlib
import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from fastavro import schemaless_reader, schemaless_writer

from replay_engine.errors import InputError
from replay_engine.rules import Rules
from replay_engine.runs.run import Run
from replay_engine.schemas import codec
from replay_engine.schemas.trace import TraceEvent
from replay_engine.store.buffer import EventBuffer

MAGIC = b"Obj\x01"
SYNC = b"replay-engine\x00\xfe\xff"
"""Avro suggests a random marker. A fixed one gives the same bytes for the same runs."""

VERSION = 1
VERSION_KEY = "replay-engine.suite"
DIGEST_KEY = "replay-engine.sha256"

MAX_BLOCK_BYTES = 256 << 20

_METADATA = {"type": "map", "values": "bytes"}
_NO_RULES = Rules()
_LFS_POINTER = b"version https://git-lfs"
_UPGRADE = "was written by a newer replay-engine. Upgrade replay-engine to read it."


class _FrameError(ValueError):
    """The bytes are not a whole container. The message says what is wrong."""


class _Header(NamedTuple):
    metadata: Mapping[str, bytes]
    sync: bytes


def read_suite(
    source: str | Path | IO[bytes], rules: Rules = _NO_RULES, *, name: str | None = None
) -> Generator[Run, None, None]:
    """Streams a suite's runs. A damaged file raises `InputError` before any run is yielded."""
    name = name or str(source if isinstance(source, str | Path) else getattr(source, "name", "-"))
    try:
        with ExitStack() as stack:
            stream = _seekable(source, stack)
            header = _header(stream, name)
            schema = _schema(header, name)
            start, end = stream.tell(), stream.seek(0, os.SEEK_END)
            ours = header.sync == SYNC
            if ours:
                _verify(stream, start, header)
            stream.seek(start)
            events = _events(_blocks(stream, header, end), schema)
            buffer = stack.enter_context(closing(EventBuffer(rules)))
            yield from _runs(events, buffer, contiguous=ours)
    except (_FrameError, codec.CodecError) as error:
        raise InputError(
            f"The suite {name} is damaged: {error}. Restore it from version control, "
            "or export it again with --replace."
        ) from None
    except FileNotFoundError:
        raise InputError(f"There is no suite {name}. `replay-engine export` writes one.") from None
    except OSError as error:
        raise InputError(f"Cannot read the suite {name}: {error.strerror or error}.") from None


def header_bytes(schema: str, digest: str) -> bytes:
    # Not compressed: zlib's output differs between builds, and git compresses the file anyway.
    texts = {
        "avro.schema": schema,
        "avro.codec": "null",
        VERSION_KEY: str(VERSION),
        DIGEST_KEY: digest,
    }
    return MAGIC + _encoded(_METADATA, {key: text.encode() for key, text in texts.items()}) + SYNC


def block_bytes(records: list[bytes]) -> bytes:
    size = sum(map(len, records))
    return b"".join([_encoded("long", len(records)), _encoded("long", size), *records, SYNC])


def _seekable(source: str | Path | IO[bytes], stack: ExitStack) -> IO[bytes]:
    if isinstance(source, str | Path):
        source = stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
        if source.seekable():
            return source
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(source, copy)
    copy.seek(0)
    return copy


def _header(stream: IO[bytes], name: str) -> _Header:
    start = stream.read(len(MAGIC))
    if start == MAGIC:
        return _Header(_decoded(stream, _METADATA), _exactly(stream, len(SYNC)))
    if start + stream.read(len(_LFS_POINTER) - len(start)) == _LFS_POINTER:
        raise InputError(f"{name} is a Git LFS pointer, not the suite itself. Run `git lfs pull`.")
    raise InputError(
        f"{name} is not a suite: it is {'no Avro container' if start else 'empty'}. "
        "`replay-engine export` writes suites, and `replay-engine import` reads other formats."
    )


def _schema(header: _Header, name: str) -> codec.Schema:
    version = header.metadata.get(VERSION_KEY, b"1")
    if version != str(VERSION).encode():
        if version.isdigit():
            raise InputError(f"The suite {name} {_UPGRADE}")
        raise _FrameError("its version cannot be read")
    try:
        document = json.loads(header.metadata["avro.schema"])
        fingerprint = codec.header_of(document)
    except Exception:  # fastavro raises whatever the wrong schema leads it to
        raise _FrameError("its schema cannot be read") from None
    for schema in codec.SCHEMAS:
        if schema.header == fingerprint and "run_started" in schema.models:
            return schema
    record = str(document.get("name") if isinstance(document, dict) else document)
    if record.rpartition(".")[2] == "TraceEvent":
        raise InputError(f"The suite {name} {_UPGRADE}")
    raise InputError(f"{name} is not a suite: it is an Avro container of {record[:80]!r} records.")


def _verify(stream: IO[bytes], start: int, header: _Header) -> None:
    stream.seek(start)
    digest = hashlib.file_digest(cast(Any, stream), "sha256").hexdigest()
    if digest.encode() != header.metadata.get(DIGEST_KEY):
        raise _FrameError("it was cut short or changed, and no longer matches its checksum")


def _events(blocks: Iterator[tuple[int, bytes]], schema: codec.Schema) -> Iterator[TraceEvent]:
    for count, data in blocks:
        stream = io.BytesIO(data)
        for _ in range(count):
            try:
                record: Any = schemaless_reader(stream, schema.parsed)
            except Exception:  # as above
                raise _FrameError("an event cannot be decoded") from None
            if (event := codec.from_record(record)).kind == "chunk":
                raise _FrameError("it holds a chunk in place of a whole event")
            yield cast(TraceEvent, event)


def _runs(events: Iterator[TraceEvent], buffer: EventBuffer, *, contiguous: bool) -> Iterator[Run]:
    """Groups events into runs. Our own files are `contiguous` by run; another tool's may not be."""
    current = None
    for event in events:
        if contiguous and current not in (None, event.run_id):
            yield buffer.take(cast(str, current))
        current = event.run_id
        buffer.add(event)
        while not contiguous and (oldest := buffer.overflow()) is not None:
            buffer.spill(oldest)
    yield from map(buffer.take, buffer)


def _blocks(stream: IO[bytes], header: _Header, end: int) -> Iterator[tuple[int, bytes]]:
    """Each block's number of records, and their bytes."""
    compression = header.metadata.get("avro.codec", b"null")
    if compression not in (b"null", b"deflate"):
        name = compression.decode(errors="replace")
        raise _FrameError(f"it is compressed with {name!r}, and only deflate can be read")
    while stream.tell() < end:
        count, size = _decoded(stream, "long"), _decoded(stream, "long")
        if count < 0 or not 0 <= size <= min(end - stream.tell(), MAX_BLOCK_BYTES):
            raise _FrameError("it is cut short")
        data = _exactly(stream, size)
        if _exactly(stream, len(SYNC)) != header.sync:
            raise _FrameError("a block does not end where it should")
        yield count, _inflated(data) if compression == b"deflate" else data


def _inflated(data: bytes) -> bytes:
    try:
        inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_BLOCK_BYTES + 1)
    except zlib.error:
        raise _FrameError("a block cannot be inflated") from None
    if len(inflated) > MAX_BLOCK_BYTES:
        raise _FrameError(f"a block inflates to more than {MAX_BLOCK_BYTES >> 20} MiB")
    return inflated


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise _FrameError("it is cut short")
    return data


def _encoded(schema: Any, value: Any) -> bytes:
    stream = io.BytesIO()
    schemaless_writer(stream, schema, value)
    return stream.getvalue()


def _decoded(stream: IO[bytes], schema: Any) -> Any:
    try:
        return schemaless_reader(stream, schema)
    except Exception:  # fastavro raises whatever the wrong bytes lead it to
        raise _FrameError("it is cut short") from None
