"""lm15, the engine with which DSPy calls models by default. It speaks HTTP on raw sockets."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from http.client import responses
from types import ModuleType
from typing import Any

from replay_engine.adapters.http.exchange import (
    Exchange,
    Outgoing,
    aopen_exchange,
    from_any_thread,
    open_exchange,
)
from replay_engine.adapters.http.tap import Tap
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response, Send


def patch(module: ModuleType) -> None:
    wrap(module.StdlibTransport, "stream", partial(_stream, module.TransportResponse))
    wrap(
        module.StdlibAsyncTransport, "_do_stream", partial(_astream, module.AsyncTransportResponse)
    )


def _stream(kind: Any, method: Any, transport: Any, /, request: Any) -> Any:
    def send(changed: Request) -> Response:
        with method(transport, _changed(request, changed)) as response:
            return Response(response.status, response.read(), dict(response.headers))

    exchange = open_exchange(lambda: _outgoing(request, send))
    if exchange is None:
        return method(transport, request)
    if exchange.answered:
        playback = exchange.playback()
        return _response(kind, playback, playback.pieces, lambda _: None)
    with exchange.sending():
        response = method(transport, request)
    tap = _tap(exchange, response)

    def release(_: bool) -> None:
        tap.close()
        response.close()

    return _response(kind, response, tap.passing(response), release)


async def _astream(kind: Any, method: Any, transport: Any, /, request: Any) -> Any:
    async def asend(changed: Request) -> Response:
        async with await method(transport, _changed(request, changed)) as response:
            return Response(response.status, await response.read(), dict(response.headers))

    async def nothing(_: bool) -> None:
        pass

    exchange = await aopen_exchange(lambda: _outgoing(request, from_any_thread(asend)))
    if exchange is None:
        return await method(transport, request)
    if exchange.answered:
        playback = exchange.playback()
        return _response(kind, playback, playback.apieces(), nothing)
    with exchange.sending():
        response = await method(transport, request)
    tap = _tap(exchange, response)

    async def release(_: bool) -> None:
        tap.close()
        await response.aclose()

    chunks: AsyncIterator[bytes] = tap.apassing(response)
    return _response(kind, response, chunks, release)


def _outgoing(request: Any, send: Send) -> Outgoing:
    described = Request(request.method, request.url, request.body, dict(request.headers))
    return Outgoing(described, send, since=2)


def _changed(request: Any, changed: Request) -> Any:
    return replace(request, url=changed.url, headers=[*changed.headers.items()], body=changed.body)


def _tap(exchange: Exchange, response: Any) -> Tap:
    return exchange.tap(response.status, dict(response.headers))


def _response(kind: Any, head: Any, chunks: Any, release: Callable[[bool], Any]) -> Any:
    return kind(
        status=head.status,
        reason=getattr(head, "reason", responses.get(head.status, "")),
        headers=head.headers,
        http_version=getattr(head, "http_version", "HTTP/1.1"),
        chunks=chunks,
        release=release,
    )
