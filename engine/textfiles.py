"""Reads text files as people save them.

A byte-order mark, UTF-16 or UTF-32, CRLF, gzip and standard input all give the same text.
"""

import codecs
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from replay_engine.errors import InputError

STDIN = "-"
MAX_TEXT = 16 * 2**20
"""Characters in a file that is read whole, such as settings or a prompt."""
MAX_EXPANDED = 256 * 2**20
MAX_EXPANSION = 200
"""Past `MAX_EXPANDED` bytes, gzip data may be this many times its compressed size."""

_BLOCK = 2**18
_GZIP = b"\x1f\x8b"
_MARKS = (
    # The UTF-32 mark starts with the UTF-16 one, so it is tried first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ\x00": "compressed with xz",
}
# No decoder yields a lone surrogate, so one can stand for bytes that are not text. That lets a
# reader reject one record and keep the rest.
_NOT_TEXT = "\udcff"
_MARK_ERRORS = "replay-engine-mark"


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _NOT_TEXT, error.end


codecs.register_error(_MARK_ERRORS, _mark)


class InputFile:
    """An open file, with gzip undone. Read it once, through `blocks` or `text`."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name = name
        self.position = 0
        """Bytes taken from the file so far, for progress."""
        self._file = file
        first = self._take()
        self._rest = self._expand(first) if first.startswith(_GZIP) else self._plain(first)
        self.head = next(self._rest, b"")
        """The first bytes, from which to tell the format."""

    def blocks(self) -> Iterator[bytes]:
        yield self.head
        yield from self._rest

    def text(self) -> Iterator[str]:
        """The text in pieces, with every line ending as `\\n`. See `undecodable`."""
        for magic, what in _ARCHIVES.items():
            if self.head.startswith(magic):
                raise InputError(f"{self.name} is {what}. Unpack it first; only gzip is read.")
        decoder = codecs.getincrementaldecoder(_encoding(self.head))(_MARK_ERRORS)
        lines = io.IncrementalNewlineDecoder(decoder, translate=True)
        for block in self.blocks():
            yield lines.decode(block)
        yield lines.decode(b"", final=True)

    def _take(self) -> bytes:
        try:
            block = self._file.read(_BLOCK)
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}.") from None
        self.position += len(block)
        return block

    def _plain(self, block: bytes) -> Iterator[bytes]:
        while block:
            yield block
            block = self._take()

    def _expand(self, pending: bytes) -> Iterator[bytes]:
        # gzip.GzipFile drops what it has inflated when a read meets a torn end.
        expanded = 0
        while pending:
            member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            while not member.eof:
                pending = pending or self._take()
                try:
                    block = member.decompress(pending, _BLOCK)
                except zlib.error as error:
                    raise InputError(f"{self.name} holds damaged gzip data: {error}.") from None
                if not (block or pending or member.eof):
                    raise InputError(f"{self.name} is cut short: its gzip data has no end.")
                pending = member.unconsumed_tail
                expanded += len(block)
                if expanded > max(MAX_EXPANDED, MAX_EXPANSION * self.position):
                    raise InputError(
                        f"{self.name} expands to over {MAX_EXPANDED >> 20} MiB and over "
                        f"{MAX_EXPANSION} times its size. If you trust it, unpack it first."
                    )
                if block:
                    yield block
            pending = member.unused_data.lstrip(b"\0") or self._take().lstrip(b"\0")


@contextmanager
def open_source(path: str | Path) -> Iterator[InputFile]:
    """Opens a file, or standard input for `-`. Every failure is an `InputError`."""
    if str(path) == STDIN:
        yield InputFile("standard input", sys.stdin.buffer)
        return
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
        yield InputFile(str(path), file)


def read_text(path: str | Path) -> str:
    """The whole text of a file."""
    text = ""
    with open_source(path) as source:
        for piece in source.text():
            text += piece
            if len(text) > MAX_TEXT:
                raise InputError(f"{source.name} is larger than the limit of {MAX_TEXT >> 20} MiB.")
    if (at := undecodable(text)) is not None:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{source.name}, line {line}: not UTF-8 or UTF-16. Save it as UTF-8.")
    return text


def undecodable(text: str, start: int = 0, end: int | None = None) -> int | None:
    """Where, in text from `InputFile.text`, the file first held bytes that are not text."""
    at = text.find(_NOT_TEXT, start, end)
    return None if at < 0 else at


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # With no mark, ASCII gives the encoding away by where its zero bytes lie. A lone run of
    # zeros, as a crash leaves in a log file, falls on odd and even places alike.
    if re.match(rb"[^\0]\0\0\0[^\0]\0\0\0", head):
        return "utf-32-le"
    if re.match(rb"\0\0\0[^\0]\0\0\0[^\0]", head):
        return "utf-32-be"
    even, odd = head[0:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > max(2 * min(even, odd), min(4, len(head) // 4)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"
