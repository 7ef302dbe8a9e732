"""Copies a response's body as the agent reads it, without holding any of it back."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from replay_engine import providers
from replay_engine.calls import Response
from replay_engine.stored import MAX_VALUE_BYTES

LIMIT = MAX_VALUE_BYTES
"""Copying stops just past this many bytes, which is enough to show that a body is too large."""

Decode: TypeAlias = Callable[[Iterable[bytes]], Iterator[bytes]]


class Received(NamedTuple):
    """As much of a body as the agent was given, decoded."""

    pieces: list[bytes]
    first_ns: int | None
    reached_end: bool
    error: Exception | None

    def ending(self, provider: str | None, response: Response) -> Literal["ok", "cut", "abandoned"]:
        """How the body ended: whole, `cut` by the other side, or `abandoned` by the agent.

        For a model the stream's terminal event decides. An SDK stops reading there, before the
        body's end, and a proxy may end a body cleanly in the middle of the answer.
        """
        if self.error is not None:
            return "cut"
        if provider is None or len(response.body) > LIMIT:
            return "ok" if self.reached_end else "abandoned"
        if not self.reached_end:
            return "ok" if providers.has_ended(provider, response) else "abandoned"
        plain = (
            response.body[:64].lstrip()[:1] == b"{" and response.body[-64:].rstrip()[-1:] == b"}"
        )
        plain &= provider != "ollama"  # Its streams are JSON too, one line after another.
        return "ok" if plain or providers.read_reply(provider, response).complete else "cut"


class _NoMoreYetError(Exception):
    """Stops a decoder without making it complain that its input is truncated."""


class Tap:
    """Collects a body's chunks on their way to the agent. Decoding and storing wait for `close`."""

    def __init__(self, finish: Callable[[Callable[[], Received]], None], decode: Decode | None):
        self.decode = decode
        self._finish: Callable[[Callable[[], Received]], None] | None = finish
        self._chunks: list[bytes] = []
        self._size = 0
        self._first_ns: int | None = None
        self._reached_end = False
        self._error: Exception | None = None

    def feed(self, chunk: bytes) -> None:
        if chunk and self._size <= LIMIT and self._finish is not None:
            self._first_ns = self._first_ns or time.perf_counter_ns()
            self._chunks.append(chunk)
            self._size += len(chunk)

    def end(self) -> None:
        """The body has been read to its end."""
        self._reached_end = True
        self.close()

    def broke(self, error: BaseException) -> None:
        """Reading raised. An `Exception` means a cut body, and a cancellation an abandoned one."""
        if isinstance(error, Exception):
            self._error = error
        self.close()

    def close(self) -> None:
        """The agent will read no more. Only the first of `end`, `broke` and `close` counts."""
        finish, self._finish = self._finish, None
        if finish is not None:
            try:
                finish(self.received)
            finally:
                self._chunks, self._error = [], None

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the chunks, and feeds each to the tap."""
        try:
            for chunk in chunks:
                self.feed(chunk)
                yield chunk
        except GeneratorExit:
            # Dropping one iterator does not stop the agent from asking for another.
            raise
        except BaseException as error:
            self.broke(error)
            raise
        self.end()

    async def apassing(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                self.feed(chunk)
                yield chunk
        except BaseException as error:
            self.broke(error)
            raise
        self.end()

    def received(self) -> Received:
        pieces, error = list(self._chunks), self._error
        if self.decode is not None and self._size <= LIMIT:
            pieces, undecodable = self._decoded(self.decode, pieces)
            error = undecodable or error
        return Received(pieces, self._first_ns, self._reached_end, error)

    def _decoded(self, decode: Decode, chunks: list[bytes]) -> tuple[list[bytes], Exception | None]:
        def source() -> Iterator[bytes]:
            yield from chunks
            if not self._reached_end:
                raise _NoMoreYetError

        pieces, size = [], 0
        try:
            for piece in decode(source()):
                pieces.append(piece)
                if (size := size + len(piece)) > LIMIT:
                    break
        except _NoMoreYetError:
            pass
        except Exception as error:
            # The agent's client met the same error in the same bytes.
            return pieces, error
        return pieces, None
