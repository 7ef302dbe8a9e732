"""Response bodies of urllib3, which carries requests and botocore."""

import io
from collections.abc import Callable, Iterable, Iterator
from email.message import Message
from functools import partial
from http.client import responses
from types import SimpleNamespace
from typing import Any

from replay_engine.adapters.http.exchange import Exchange, Playback
from replay_engine.adapters.http.tap import Tap


def played(playback: Playback) -> Any:
    """A urllib3 response whose body is the recorded one."""
    from urllib3 import HTTPResponse

    body = _Pieces(playback.pieces)
    raw = HTTPResponse(
        body,
        list(playback.headers),  # type: ignore[arg-type]
        playback.status,
        reason=responses.get(playback.status, ""),
        preload_content=False,
        enforce_content_length=False,
    )
    # requests takes cookies from the response of `http.client` that would lie underneath.
    message = Message()
    for name, value in playback.headers:
        message[name] = " ".join(value.splitlines())
    vars(raw)["_original_response"] = SimpleNamespace(
        msg=message, isclosed=lambda: True, close=lambda: None
    )
    # urllib3's own `stream` fills each chunk first, which would run past a recorded piece.
    vars(raw)["stream"] = body.stream
    return raw


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return b"".join(self.stream(None)) if size is None or size < 0 else self.read1(size)

    def read1(self, size: int | None = None) -> bytes:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = len(rest) if size is None or size < 0 else size
        self._rest = rest[size:]
        return bytes(rest[:size])

    def stream(self, amt: int | None = 2**16, decode_content: object = None) -> Iterator[bytes]:
        while piece := self.read1(amt):
            yield piece


def tap(exchange: Exchange, raw: Any) -> None:
    """Copies the body of a urllib3 response as the agent reads it, by whichever method."""
    _TappedResponse(raw, exchange.tap(raw.status, raw.headers))


class _TappedResponse:
    """Overrides the reading methods on one response object, which keeps its class and identity."""

    def __init__(self, raw: Any, tap: Tap) -> None:
        self._raw = raw
        self._tap = tap
        self._busy = False  # the methods call each other
        for name in ("read", "read1"):
            if hasattr(raw, name):  # `read1` came with urllib3 2.2
                setattr(raw, name, partial(self._read, getattr(raw, name)))
        for name in ("stream", "read_chunked"):
            setattr(raw, name, partial(self._stream, getattr(raw, name)))
        raw.close = partial(self._close, raw.close)

    def _within(self, step: Callable[[], Any]) -> Any:
        self._busy = True
        try:
            return step()
        finally:
            self._busy = False

    def _note_encoding(self, decode_content: bool | None) -> None:
        decoded = self._raw.decode_content if decode_content is None else decode_content
        encoding = self._raw.headers.get("content-encoding")
        self._tap.decode = partial(_decode, encoding) if encoding and not decoded else None

    def _read(
        self,
        read: Callable[..., bytes],
        amt: int | None = None,
        decode_content: bool | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> bytes:
        if self._busy:
            return read(amt, decode_content, *args, **kwargs)
        try:
            data: bytes = self._within(lambda: read(amt, decode_content, *args, **kwargs))
        except BaseException as error:
            self._tap.broke(error)
            raise
        if data:
            self._note_encoding(decode_content)
            self._tap.feed(data)
        everything = (amt is None or amt < 0) and read.__name__ == "read"
        if everything or (amt != 0 and not data):
            self._tap.end()
        return data

    def _stream(
        self, stream: Callable[..., Iterator[bytes]], *args: Any, **kwargs: Any
    ) -> Iterator[bytes]:
        chunks = stream(*args, **kwargs)
        if self._busy:
            return chunks
        self._note_encoding(args[1] if len(args) > 1 else kwargs.get("decode_content"))
        return self._tap.passing(iter(lambda: self._within(lambda: next(chunks, None)), None))

    def _close(self, close: Callable[[], None]) -> None:
        try:
            if not self._busy:
                self._tap.close()
        finally:
            close()


def _decode(encoding: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    from urllib3 import HTTPResponse

    body = _Pieces(iter(chunks))
    raw = HTTPResponse(body, {"content-encoding": encoding}, preload_content=False)
    if hasattr(raw, "read1"):
        return iter(lambda: raw.read1(2**16, decode_content=True), b"")
    # Before urllib3 2.2, no public method hands out each piece as soon as it is decoded.
    raw._init_decoder()
    return filter(None, (raw._decode(piece, True, flush_decoder=False) for piece in body.stream()))
