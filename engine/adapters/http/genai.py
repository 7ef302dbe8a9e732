"""Captures google-genai's async client, which sends through aiohttp whenever that is installed.

The SDK keeps its own session, with its proxy and its loop, and is handed a wrapper around it. A
replayed response is an object with just the members that the SDK reads.
"""

import functools
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http.client import responses
from types import ModuleType
from typing import Any

from replay_engine.adapters.http.exchange import Outgoing, Playback, aopen_exchange, from_any_thread
from replay_engine.adapters.http.tap import Tap
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response


class _Session:
    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    async def request(
        self, method: str, url: str, *, headers: Mapping[str, str], data: Any = None, **options: Any
    ) -> Any:
        async def asend(changed: Request) -> Response:
            response = await self._session.request(
                changed.method, changed.url, headers=changed.headers, data=changed.body, **options
            )
            response = _unwrapped(response)
            return Response(response.status, await response.read(), response.headers)

        body = data.encode() if isinstance(data, str) else data or b""
        known = isinstance(body, bytes)
        request = Request(method.upper(), str(url), body if known else b"", headers)
        send = from_any_thread(asend)
        exchange = await aopen_exchange(lambda: Outgoing(request, send, streamed=not known))
        if exchange is None:
            return await self._session.request(method, url, headers=headers, data=data, **options)
        if exchange.answered:
            return _played_class()(exchange.playback())
        with exchange.sending():
            sent = await self._session.request(method, url, headers=headers, data=data, **options)
        with exchange.guarded():
            response = _unwrapped(sent)
            tap = exchange.tap(response.status, response.headers)
            response.content = _TappedContent(response.content, tap)
            response.release = _closing(tap, response.release)
        return sent


def _unwrapped(response: Any) -> Any:
    """google-auth's session, used for mutual TLS, wraps aiohttp's response."""
    return getattr(response, "_response", response)


def _closing(tap: Tap, release: Callable[[], Any]) -> Callable[[], Any]:
    def close() -> Any:
        try:
            tap.close()
        finally:
            released = release()
        return released

    return close


class _TappedContent:
    """Copies a response's content as the SDK reads it. aiohttp has already decompressed it."""

    def __init__(self, content: Any, tap: Tap) -> None:
        self._content = content
        self._tap = tap

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def _read(self, read: Callable[[], Any]) -> bytes:
        try:
            chunk: bytes = await read()
        except BaseException as error:
            self._tap.broke(error)
            raise
        self._tap.feed(chunk)
        if self._content.at_eof():
            self._tap.end()
        return chunk

    async def read(self, n: int = -1) -> bytes:
        return await self._read(lambda: self._content.read(n))

    async def readline(self, **limits: Any) -> bytes:
        return await self._read(lambda: self._content.readline(**limits))

    async def iter_any(self) -> AsyncIterator[bytes]:
        while chunk := await self._read(self._content.readany):
            yield chunk


class _PlayedContent:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._rest = b""

    async def read(self, n: int = -1) -> bytes:
        if n < 0:
            return b"".join([piece async for piece in self.iter_any()])
        piece = self._rest or next(self._pieces, b"")
        self._rest = piece[n:]
        return piece[:n]

    async def readline(self, **limits: Any) -> bytes:
        while b"\n" not in self._rest and (piece := next(self._pieces, b"")):
            self._rest += piece
        line, end, self._rest = self._rest.partition(b"\n")
        return line + end

    async def iter_any(self) -> AsyncIterator[bytes]:
        while piece := self._rest or next(self._pieces, b""):
            self._rest = b""
            yield piece


class _Played:
    """The members of `aiohttp.ClientResponse` that the SDK uses."""

    headers: Any = None

    def __init__(self, playback: Playback) -> None:
        from multidict import CIMultiDict, CIMultiDictProxy

        self.status = playback.status
        self.reason = responses.get(playback.status, "")
        self.headers = CIMultiDictProxy(CIMultiDict(playback.headers))
        self.content = _PlayedContent(playback.pieces)
        self._whole: bytes | None = None

    def __repr__(self) -> str:
        return f"<ClientResponse [{self.status} {self.reason}]>"

    async def read(self) -> bytes:
        if self._whole is None:
            self._whole = await self.content.read()
        return self._whole

    async def text(self) -> str:
        return (await self.read()).decode()

    async def json(self) -> Any:
        from aiohttp import ContentTypeError

        if "json" not in self.headers.get("content-type", ""):
            raise ContentTypeError(None, (), status=self.status)  # type: ignore[arg-type]
        return json.loads((await self.text()).strip() or "null")

    def release(self) -> None:
        """There is no connection."""

    close = __del__ = release


@functools.cache
def _played_class() -> type:
    from aiohttp import ClientResponse

    return type("PlayedResponse", (_Played, ClientResponse), {})


def patch(module: ModuleType) -> None:
    async def get_session(method: Any, client: Any) -> Any:
        return _Session(await method(client))

    wrap(module.BaseApiClient, "_get_aiohttp_session", get_session)
