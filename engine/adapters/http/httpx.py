"""httpx and httpx2, sync and async. They carry the OpenAI, Anthropic and Gemini SDKs.

The hook is the private `_transport_for_url`: it sees every request of every client, built
earlier or later, after authentication and once for each redirect.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from replay_engine.adapters.http.exchange import (
    Exchange,
    Outgoing,
    Playback,
    aopen_exchange,
    from_any_thread,
    open_exchange,
)
from replay_engine.adapters.http.tap import Tap
from replay_engine.adapters.http.uploads import can_read_twice, rest_of
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response, Send


class _Library:
    """Adapts httpx or httpx2. Each has its own classes, and a client accepts only its library's."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        bases = (module.SyncByteStream, module.AsyncByteStream)
        self._tapped = type("TappedStream", (_TappedStream, *bases), {})
        self._played = type("PlayedStream", (_PlayedStream, *bases), {})

    def outgoing(self, request: Any, send: Send) -> Outgoing:
        body = self._body(request.stream)
        described = Request(request.method, str(request.url), body or b"", request.headers)
        return Outgoing(described, send, streamed=body is None)

    def _body(self, stream: Any) -> bytes | None:
        """A request's body, or `None` if only the client may read it."""
        if isinstance(stream, self.module.ByteStream):
            return b"".join(stream)
        if not isinstance(fields := getattr(stream, "fields", None), list):
            return rest_of(getattr(stream, "_stream", None))
        # A multipart body reads each of its files from the start, however often it is read itself.
        files = (getattr(field, "file", b"") for field in fields)
        is_known = all(isinstance(file, bytes | str) or can_read_twice(file) for file in files)
        return b"".join(stream) if is_known else None

    def request(self, changed: Request, original: Any) -> Any:
        timeout = {key: value for key, value in original.extensions.items() if key == "timeout"}
        return self.module.Request(
            changed.method,
            changed.url,
            headers=changed.headers,
            content=changed.body or None,
            extensions=timeout,
        )

    def played(self, exchange: Exchange, request: Any) -> Any:
        playback = exchange.playback(request=request)
        headers = [(name.encode(), value.encode()) for name, value in playback.headers]
        stream = self._played(playback)
        return self.module.Response(playback.status, headers=headers, stream=stream)

    def tapped(self, exchange: Exchange, response: Any) -> Any:
        with exchange.guarded():
            tap = exchange.tap(response.status_code, response.headers)
            if response.is_closed:
                # A mock or a caching transport has read and decoded it already.
                tap.feed(response.content)
                tap.end()
                return response
            if encoding := response.headers.get("content-encoding"):
                tap.decode = partial(self._decode, encoding)
            response.stream = self._tapped(response.stream, tap)
        return response

    def _decode(self, encoding: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        response = self.module.Response(200, headers={"content-encoding": encoding}, content=chunks)
        yield from response.iter_bytes()


class _TappedStream:
    def __init__(self, stream: Any, tap: Tap) -> None:
        self._stream = stream
        self._tap = tap

    def __iter__(self) -> Iterator[bytes]:
        return self._tap.passing(self._stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._tap.apassing(self._stream)

    def close(self) -> None:
        try:
            self._tap.close()
        finally:
            self._stream.close()

    async def aclose(self) -> None:
        try:
            self._tap.close()
        finally:
            await self._stream.aclose()


class _PlayedStream:
    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    def __iter__(self) -> Iterator[bytes]:
        return self._playback.pieces

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._playback.apieces()


class _CapturingTransport:
    """Wraps a client's real transport for the length of one request."""

    def __init__(self, library: _Library, transport_for: Callable[[Any], Any], url: Any) -> None:
        self._library = library
        self._transport_for = transport_for
        self._transport = transport_for(url)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def handle_request(self, request: Any) -> Any:
        def send(changed: Request) -> Response:
            again = self._library.request(changed, request)
            response = self._transport_for(again.url).handle_request(again)
            try:
                return Response(response.status_code, response.read(), response.headers)
            finally:
                response.close()

        exchange = open_exchange(lambda: self._library.outgoing(request, send))
        if exchange is None:
            return self._transport.handle_request(request)
        if exchange.answered:
            return self._library.played(exchange, request)
        with exchange.sending():
            response = self._transport.handle_request(request)
        return self._library.tapped(exchange, response)

    async def handle_async_request(self, request: Any) -> Any:
        async def asend(changed: Request) -> Response:
            again = self._library.request(changed, request)
            response = await self._transport_for(again.url).handle_async_request(again)
            try:
                return Response(response.status_code, await response.aread(), response.headers)
            finally:
                await response.aclose()

        send = from_any_thread(asend)
        exchange = await aopen_exchange(lambda: self._library.outgoing(request, send))
        if exchange is None:
            return await self._transport.handle_async_request(request)
        if exchange.answered:
            return self._library.played(exchange, request)
        with exchange.sending():
            response = await self._transport.handle_async_request(request)
        return self._library.tapped(exchange, response)


def patch(module: ModuleType) -> None:
    library = _Library(module)

    def transport_for_url(method: Any, client: Any, url: Any) -> Any:
        return _CapturingTransport(library, partial(method, client), url)

    for client in (module.Client, module.AsyncClient):
        wrap(client, "_transport_for_url", transport_for_url)
