"""The frame of a suite file: an Avro object container that any Avro tool can read.

fastavro's own container code is not used. It picks block boundaries itself, inflates a block of
any size, and takes a file that was cut between two blocks for whole.
"""

import io
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

from fastavro import schemaless_reader, schemaless_writer

MAGIC = b"Obj\x01"
SYNC = b"replay-engine\x00\xfe\xff"
"""Avro suggests a random marker. A fixed one gives the same bytes for the same runs."""

VERSION = 1
VERSION_KEY = "replay-engine.suite"
DIGEST_KEY = "replay-engine.sha256"

MAX_BLOCK_BYTES = 256 << 20

_METADATA = {"type": "map", "values": "bytes"}


class FrameError(ValueError):
    """The bytes are not a whole container. The message says what is wrong."""


@dataclass(frozen=True, slots=True)
class Header:
    metadata: Mapping[str, bytes]
    sync: bytes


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


def read_header(stream: IO[bytes]) -> Header:
    """Reads what follows `MAGIC`."""
    return Header(_decoded(stream, _METADATA), _exactly(stream, len(SYNC)))


def read_blocks(stream: IO[bytes], header: Header, end: int) -> Iterator[tuple[int, bytes]]:
    """Each block's number of records, and their bytes."""
    codec = header.metadata.get("avro.codec", b"null")
    if codec not in (b"null", b"deflate"):
        name = codec.decode(errors="replace")
        raise FrameError(f"it is compressed with {name!r}, and only deflate can be read")
    while stream.tell() < end:
        count, size = _decoded(stream, "long"), _decoded(stream, "long")
        if count < 0 or not 0 <= size <= min(end - stream.tell(), MAX_BLOCK_BYTES):
            raise FrameError("it is cut short")
        data = _exactly(stream, size)
        if _exactly(stream, len(SYNC)) != header.sync:
            raise FrameError("a block does not end where it should")
        yield count, _inflated(data) if codec == b"deflate" else data


def _inflated(data: bytes) -> bytes:
    try:
        inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_BLOCK_BYTES + 1)
    except zlib.error:
        raise FrameError("a block cannot be inflated") from None
    if len(inflated) > MAX_BLOCK_BYTES:
        raise FrameError(f"a block inflates to more than {MAX_BLOCK_BYTES >> 20} MiB")
    return inflated


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise FrameError("it is cut short")
    return data


def _encoded(schema: Any, value: Any) -> bytes:
    stream = io.BytesIO()
    schemaless_writer(stream, schema, value)
    return stream.getvalue()


def _decoded(stream: IO[bytes], schema: Any) -> Any:
    try:
        return schemaless_reader(stream, schema)
    except Exception:  # fastavro raises whatever the wrong bytes lead it to
        raise FrameError("it is cut short") from None
