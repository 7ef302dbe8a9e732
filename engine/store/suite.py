"""Reads a suite file as whole runs."""

import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, cast

from fastavro import schemaless_reader

from replay_engine.errors import InputError
from replay_engine.rules import Rules
from replay_engine.runs.run import Run
from replay_engine.schemas import codec
from replay_engine.schemas.trace import TraceEvent
from replay_engine.store import container
from replay_engine.store.buffer import EventBuffer
from replay_engine.store.container import FrameError, Header

_NO_RULES = Rules()
_LFS_POINTER = b"version https://git-lfs"
_UPGRADE = "was written by a newer replay-engine. Upgrade replay-engine to read it."


def read_suite(
    source: str | Path | IO[bytes], rules: Rules = _NO_RULES, *, name: str | None = None
) -> Generator[Run, None, None]:
    """Streams a suite's runs. A file that is damaged raises `InputError` before the first."""
    name = name or str(source if isinstance(source, str | Path) else getattr(source, "name", "-"))
    try:
        with ExitStack() as stack:
            stream = _seekable(source, stack)
            header = _header(stream, name)
            schema = _schema(header, name)
            start, end = stream.tell(), stream.seek(0, os.SEEK_END)
            ours = header.sync == container.SYNC
            if ours:
                _verify(stream, start, header)
            stream.seek(start)
            events = _events(container.read_blocks(stream, header, end), schema)
            yield from _runs(
                events, stack.enter_context(closing(EventBuffer(rules))), together=ours
            )
    except (FrameError, codec.CodecError) as error:
        raise InputError(
            f"The suite {name} is damaged: {error}. Restore it from version control, "
            "or export it again with --replace."
        ) from None
    except FileNotFoundError:
        raise InputError(f"There is no suite {name}. `replay-engine export` writes one.") from None
    except OSError as error:
        raise InputError(f"Cannot read the suite {name}: {error.strerror or error}.") from None


def _seekable(source: str | Path | IO[bytes], stack: ExitStack) -> IO[bytes]:
    if isinstance(source, str | Path):
        source = stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
        if source.seekable():
            return source
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(source, copy)
    copy.seek(0)
    return copy


def _header(stream: IO[bytes], name: str) -> Header:
    start = stream.read(len(container.MAGIC))
    if start == container.MAGIC:
        return container.read_header(stream)
    if start + stream.read(len(_LFS_POINTER) - len(start)) == _LFS_POINTER:
        raise InputError(f"{name} is a Git LFS pointer, not the suite itself. Run `git lfs pull`.")
    raise InputError(
        f"{name} is not a suite: it is {'no Avro container' if start else 'empty'}. "
        "`replay-engine export` writes suites, and `replay-engine import` reads other formats."
    )


def _schema(header: Header, name: str) -> codec.Schema:
    version = header.metadata.get(container.VERSION_KEY, b"1")
    if version != str(container.VERSION).encode():
        if version.isdigit():
            raise InputError(f"The suite {name} {_UPGRADE}")
        raise FrameError("its version cannot be read")
    try:
        document = json.loads(header.metadata["avro.schema"])
        fingerprint = codec.header_of(document)
    except Exception:  # fastavro raises whatever the wrong schema leads it to
        raise FrameError("its schema cannot be read") from None
    for schema in codec.SCHEMAS:
        if schema.header == fingerprint and "run_started" in schema.models:
            return schema
    record = str(document.get("name") if isinstance(document, dict) else document)
    if record.rpartition(".")[2] == "TraceEvent":
        raise InputError(f"The suite {name} {_UPGRADE}")
    raise InputError(f"{name} is not a suite: it is an Avro container of {record[:80]!r} records.")


def _verify(stream: IO[bytes], start: int, header: Header) -> None:
    stream.seek(start)
    digest = hashlib.file_digest(cast(Any, stream), "sha256").hexdigest()
    if digest.encode() != header.metadata.get(container.DIGEST_KEY):
        raise FrameError("it was cut short or changed, and no longer matches its checksum")


def _events(blocks: Iterator[tuple[int, bytes]], schema: codec.Schema) -> Iterator[TraceEvent]:
    for count, data in blocks:
        stream = io.BytesIO(data)
        for _ in range(count):
            try:
                record: Any = schemaless_reader(stream, schema.parsed)
            except Exception:  # as above
                raise FrameError("an event cannot be decoded") from None
            if (event := codec.from_record(record)).kind == "chunk":
                raise FrameError("it holds a chunk in place of a whole event")
            yield cast(TraceEvent, event)


def _runs(events: Iterator[TraceEvent], buffer: EventBuffer, *, together: bool) -> Iterator[Run]:
    """`export` keeps each run's events together. A container from another tool may not."""
    current = None
    for event in events:
        if together and current not in (None, event.run_id):
            yield buffer.take(cast(str, current))
        current = event.run_id
        buffer.add(event)
        while not together and (oldest := buffer.overflow()) is not None:
            buffer.shelve(oldest)
    yield from map(buffer.take, buffer)
