"""Writes a suite file atomically, with the same bytes for the same runs."""

import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from replay_engine.errors import InputError
from replay_engine.runs.run import Run, fold
from replay_engine.schemas import codec
from replay_engine.schemas.trace import TraceEvent
from replay_engine.store import suite

_BLOCK_BYTES = 1 << 20


def write_suite(path: str | Path, runs: Iterable[Run]) -> int:
    """Replaces the file with these runs, oldest first, and returns how many they are.

    Of two runs with one id, the later stays. `runs` may stream from the file itself. If it is
    empty or raises, the file is left alone.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write a suite to {path}: it is not a regular file.")
    before = _file_version(target)
    with tempfile.TemporaryFile() as staged:
        extents: dict[str, tuple[int, str, int, int]] = {}
        for run in runs:
            start = staged.tell()
            staged.writelines(_blocks(run))
            extents[run.id] = (run.started_us, run.id, start, staged.tell())
        if not extents:
            return 0
        spans = [(start, stop) for _, _, start, stop in sorted(extents.values())]
        try:
            _publish(target, staged, spans, before)
        except OSError as error:
            raise InputError(f"Cannot write the suite {path}: {error.strerror or error}.") from None
    return len(spans)


def _blocks(run: Run) -> Iterator[bytes]:
    """No block holds two runs, so a change to one run leaves the bytes of the others alone."""
    records: list[bytes] = []
    size = 0
    events = _events(run)
    for event in events:
        records.append(codec.encode(event).removeprefix(codec.TRACE.header))
        size += len(records[-1])
        if size >= _BLOCK_BYTES or event is events[-1]:
            yield suite.block_bytes(records)
            records, size = [], 0


def _events(run: Run) -> Sequence[TraceEvent]:
    """The run's events. If `fold` dropped a conflicting one, the end is marked `incomplete`."""
    if run.fault is None or run.ended is None or fold(run.events).fault:
        return run.events
    end = run.ended.model_copy(update={"status": "incomplete", "stop": None, "notes": (run.fault,)})
    return [end if event is run.ended else event for event in run.events]


def _publish(
    target: Path, staged: IO[bytes], spans: list[tuple[int, int]], before: tuple[int, ...]
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    digest = hashlib.sha256()
    try:
        with draft.open("xb") as file:
            if before:
                shutil.copymode(target, draft)
            file.write(suite.header_bytes(codec.TRACE.text, digest.hexdigest()))
            for start, stop in spans:
                staged.seek(start)
                data = staged.read(stop - start)
                digest.update(data)
                file.write(data)
            file.seek(0)
            file.write(suite.header_bytes(codec.TRACE.text, digest.hexdigest()))
            file.flush()
            os.fsync(file.fileno())
        if _file_version(target) != before:
            raise InputError(f"Another program changed {target} meanwhile. Try again.")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _file_version(path: Path) -> tuple[int, ...]:
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
