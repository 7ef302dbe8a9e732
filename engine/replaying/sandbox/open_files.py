"""Contains the files and databases that were open before an in-process replay began.

A log handler or a connection that the agent's module made at import would otherwise write for real.
"""

import io
import logging
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from replay_engine.capture.project import live_instances
from replay_engine.replaying.sandbox import side_effects
from replay_engine.replaying.sandbox.databases import refusing_writes
from replay_engine.replaying.sandbox.files import real_files, resolved
from replay_engine.replaying.sandbox.overlay import CannotCopyError, Overlay

_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)

_harmless: set[tuple[int, int]] = set()
"""What `_descriptors` gave when a search last found nothing, so that it need not be repeated."""


@contextmanager
def containing_open_files(overlay: Overlay) -> Iterator[None]:
    """Points open files at copies, and has open connections refuse to write, for the block."""
    descriptors = set(_descriptors())
    with ExitStack() as stack:
        stack.callback(_release_log_copies, overlay)
        if not descriptors <= _harmless:
            with real_files():
                files, connections = _search()
                for descriptor, layers in files.items():
                    stack.enter_context(_redirected(overlay, descriptor, layers))
                for connection in connections:
                    stack.enter_context(refusing_writes(connection))
            _harmless.clear()
            _harmless.update(() if files or connections else descriptors)
        yield


def _descriptors() -> Iterator[tuple[int, int]]:
    """The number and inode of each descriptor that is open on a stored file."""
    for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else range(256):
        with suppress(OSError):
            found = os.fstat(int(name))
            if stat.S_ISREG(found.st_mode) and found.st_nlink and int(name) > 2:
                yield int(name), found.st_ino


def _search() -> tuple[dict[int, list[Any]], list[sqlite3.Connection]]:
    """The user's writable file objects by descriptor, and their connections."""
    files: dict[int, list[Any]] = {}
    connections = []
    streams = (one.stream for one in _log_handlers() if isinstance(one, logging.FileHandler))
    found: Any
    for found in (*live_instances((*_FILES, sqlite3.Connection)), *streams):
        with suppress(ValueError, OSError, AttributeError):  # It is closed, or no real file.
            if isinstance(found, sqlite3.Connection):
                if not type(found).__module__.startswith("replay_engine."):
                    connections.append(found)
            elif found.writable() and found.fileno() > 2 and not isinstance(found.name, int):
                stored = os.path.samestat(os.stat(found.name), os.fstat(found.fileno()))
                if stored and not side_effects.is_writable(resolved(found.name)):
                    files.setdefault(found.fileno(), []).append(found)
    return files, list(dict.fromkeys(connections))


@contextmanager
def _redirected(overlay: Overlay, descriptor: int, layers: list[Any]) -> Iterator[None]:
    """Swaps the descriptor for one of a copy. `layers` are the file objects that buffer for it."""
    _flush(layers)
    path, mode = resolved(layers[0].name), getattr(layers[0], "buffer", layers[0]).mode
    flags = (os.O_RDWR if "+" in mode else os.O_WRONLY) | (os.O_APPEND if "a" in mode else 0)
    try:
        copy = os.open(overlay.to_write(path, flags), flags)
    except (CannotCopyError, OSError):
        copy = os.open(path, os.O_RDONLY)  # Each write then fails.
    os.lseek(copy, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    real, before = os.dup(descriptor), os.fstat(copy)
    os.dup2(copy, descriptor, inheritable=False)

    def was_written() -> bool:
        _flush(layers)
        return os.fstat(copy).st_size != before.st_size

    try:
        with side_effects.listing_if(path, was_written):
            yield
    finally:
        _flush(layers)
        if not layers[0].closed:
            os.dup2(real, descriptor, inheritable=False)
        os.close(real)
        os.close(copy)


def _flush(layers: list[Any]) -> None:
    for layer in layers:
        with suppress(ValueError, OSError):
            layer.flush()


def _release_log_copies(overlay: Overlay) -> None:
    """Closes the logs that were first opened in the replay, so that they next open for real."""
    for handler in _log_handlers() if overlay.in_use else ():
        if isinstance(handler, logging.FileHandler) and handler.stream and handler.mode == "a":
            with real_files(), suppress(OSError, ValueError):
                copy = os.stat(overlay.copy_path(resolved(handler.baseFilename)))
                if os.path.samestat(copy, os.fstat(handler.stream.fileno())):
                    handler.setStream(None).close()  # type: ignore[arg-type,union-attr]


def _log_handlers() -> list[logging.Handler]:
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    return [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
