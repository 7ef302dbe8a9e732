"""Reads a file that a client is about to upload, without taking anything from the client."""

import io
import tempfile
from typing import Any

from replay_engine.capture.boundary import current_scope

MAX_UPLOAD_BYTES = 32 << 20

_FILES = (
    io.BufferedReader,
    io.BufferedRandom,
    io.FileIO,
    io.BytesIO,
    tempfile.SpooledTemporaryFile,
)


def can_read_twice(file: Any) -> bool:
    """Whether it is an ordinary binary file of a moderate size, in a request that will be a step.

    Another object's `read` may be the user's code, such as a progress bar.
    """
    file = file.file if type(file).__name__ == "_TemporaryFileWrapper" else file
    scope = current_scope()
    if scope is None or scope.executing or type(file) not in _FILES or file.closed:
        return False
    if not file.seekable():
        return False
    position = file.tell()
    size: int = file.seek(0, io.SEEK_END)
    file.seek(position)
    return size <= MAX_UPLOAD_BYTES


def rest_of(file: Any) -> bytes | None:
    """What the client will read from the file, or `None` if that cannot be known."""
    if not can_read_twice(file):
        return None
    position = file.tell()
    try:
        rest = file.read()
    finally:
        file.seek(position)
    return rest if isinstance(rest, bytes) else None
