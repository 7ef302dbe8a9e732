"""aiohttp's client, which also carries google-genai's async calls and aiobotocore.

A step begins when a request asks for its connection, once for each redirect. In a replay that is a
connection to nowhere, which holds the recorded headers, so that the client's own code still deals
with redirects, cookies and statuses. The body is then read through a stream of ours.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from http.client import responses
from types import ModuleType
from typing import Any, NamedTuple

from replay_engine.adapters.http.exchange import (
    Exchange,
    Outgoing,
    Playback,
    aopen_exchange,
    from_any_thread,
)
from replay_engine.adapters.http.tap import Tap
from replay_engine.adapters.http.uploads import MAX_UPLOAD_BYTES, can_read_twice, rest_of
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response
from replay_engine.finalizers import assign


class _Connected(NamedTuple):
    connection: Any
    exchange: Exchange
    playback: Playback | None


_connected: ContextVar[_Connected | None] = ContextVar("replay_engine_connection", default=None)


def patch(module: ModuleType) -> None:
    wrap(module.BaseConnector, "connect", _connect)
    wrap(module.ClientResponse, "start", _start)


async def _connect(method: Any, connector: Any, /, req: Any, *args: Any, **kwargs: Any) -> Any:
    exchange = None
    if "upgrade" not in req.headers:
        body = await _body_of(req.body)
        exchange = await aopen_exchange(lambda: _outgoing(req, body))
    if exchange is None:
        return await method(connector, req, *args, **kwargs)
    if exchange.answered:
        playback = exchange.playback(_conn_key=req.connection_key)
        connection = _connection_to_nowhere(connector, req, playback)
    else:
        with exchange.sending():
            playback, connection = None, await method(connector, req, *args, **kwargs)
    assign(_connected, _Connected(connection, exchange, playback))
    return connection


async def _start(method: Any, response: Any, connection: Any) -> Any:
    connected = _connected.get()
    if connected is None or connected.connection is not connection:
        return await method(response, connection)
    assign(_connected, None)
    exchange = connected.exchange
    if connected.playback is not None:
        await asyncio.sleep(0)  # The task that writes the request must run before it is answered.
        started = await method(response, connection)
        response.content = _played_stream(connected.playback)
        return started
    with exchange.sending():
        started = await method(response, connection)
    with exchange.guarded():
        tap = exchange.tap(response.status, response.headers)
        if response.content.at_eof():
            tap.end()
        response.content = _TappedContent(response.content, tap)
        for name in ("release", "close"):
            setattr(response, name, _closing(tap, getattr(response, name)))
    return started


async def _body_of(payload: Any) -> bytes | None:
    """A request's body, or `None` if only the client may read it."""
    value = getattr(payload, "_value", payload)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    parts = [getattr(part, "_value", None) for part, *_ in getattr(payload, "_parts", ())]
    if parts and all(isinstance(one, bytes) or can_read_twice(one) for one in parts):
        if hasattr(payload, "as_bytes") and (payload.size or 0) <= MAX_UPLOAD_BYTES:
            return bytes(await payload.as_bytes())
    return rest_of(value)


def _outgoing(req: Any, body: bytes | None) -> Outgoing:
    async def asend(changed: Request) -> Response:
        options = {"ssl": req.ssl, "proxy": req.proxy, "allow_redirects": False}
        given = {"headers": changed.headers, "data": changed.body, "raise_for_status": False}
        # Before 3.12, a session with a `base_url` takes no whole URL.
        shared = {"connector": req._session.connector, "timeout": req._session.timeout}
        async with (
            sys.modules["aiohttp"].ClientSession(connector_owner=False, **shared) as session,
            session.request(changed.method, changed.url, **given, **options) as sent,
        ):
            return Response(sent.status, await sent.read(), sent.headers)

    request = Request(req.method, str(req.url), body or b"", req.headers)
    return Outgoing(request, from_any_thread(asend), streamed=body is None, since=2)


class _Nowhere(asyncio.Transport):
    """Takes a request's bytes, and drops them."""

    def write(self, data: Any) -> None:
        pass

    def is_closing(self) -> bool:
        return False

    def close(self) -> None:
        pass

    abort = pause_reading = resume_reading = close


def _connection_to_nowhere(connector: Any, req: Any, playback: Playback) -> Any:
    loop = asyncio.get_running_loop()
    protocol = sys.modules["aiohttp.client_proto"].ResponseHandler(loop)
    protocol.connection_made(_Nowhere())
    protocol._should_close = True  # So that it never joins the client's pool.
    lines = [f"HTTP/1.1 {playback.status} {responses.get(playback.status, '')}"]
    lines += (" ".join(f"{name}: {value}".splitlines()) for name, value in playback.headers)
    protocol.data_received("\r\n".join([*lines, "", ""]).encode(errors="replace"))
    connection = sys.modules["aiohttp.connector"].Connection
    return connection(connector, req.connection_key, protocol, loop)


def _played_stream(playback: Playback) -> Any:
    """A real `StreamReader` that is given the next piece whenever it would wait for one."""
    base = sys.modules["aiohttp.streams"].StreamReader
    loop, pieces = asyncio.get_running_loop(), playback.apieces()

    async def wait(stream: Any, *_: Any) -> None:
        piece = await anext(pieces, None)
        stream.feed_eof() if piece is None else stream.feed_data(piece)

    protocol = sys.modules["aiohttp.client_proto"].ResponseHandler(loop)
    protocol.connection_made(_Nowhere())
    return type("PlayedStream", (base,), {"_wait": wait})(protocol, MAX_UPLOAD_BYTES, loop=loop)


def _closing(tap: Tap, release: Callable[[], Any]) -> Callable[[], Any]:
    def close() -> Any:
        try:
            tap.close()
        finally:
            released = release()
        return released

    return close


class _TappedContent:
    """Copies a response's content as the agent reads it. aiohttp has already decompressed it."""

    def __init__(self, content: Any, tap: Tap) -> None:
        self._content = content
        self._tap = tap

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._content)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._content, name)
        if name in ("read", "readany", "readchunk", "readexactly", "readline", "readuntil"):
            return lambda *args, **kwargs: self._read(lambda: member(*args, **kwargs))
        if name in ("iter_any", "iter_chunked", "iter_chunks"):
            # These only call the methods above, on the stream that they are given.
            return getattr(type(self._content), name).__get__(self)
        return member

    def __aiter__(self) -> AsyncIterator[bytes]:
        return type(self._content).__aiter__(self)  # type: ignore[no-any-return]

    async def _read(self, read: Callable[[], Awaitable[Any]]) -> Any:
        try:
            result = await read()
        except BaseException as error:
            self._tap.broke(error)
            raise
        self._tap.feed(result[0] if isinstance(result, tuple) else result)
        if self._content.at_eof():
            self._tap.end()
        return result
