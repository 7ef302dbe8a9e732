"""requests, hooked below authentication and redirects, at `HTTPAdapter.send`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from replay_engine.adapters.http import urllib3
from replay_engine.adapters.http.exchange import Outgoing, open_exchange
from replay_engine.adapters.http.uploads import rest_of
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response


def patch(module: ModuleType) -> None:
    wrap(module.HTTPAdapter, "send", _send)


def _send(method: Any, adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    def really_send(prepared: Any) -> Any:
        return method(adapter, prepared, *args, **kwargs)

    exchange = open_exchange(lambda: _outgoing(request, really_send))
    if exchange is None:
        return really_send(request)
    if exchange.answered:
        playback = exchange.playback(request=request, response=None)
        return adapter.build_response(request, urllib3.played(playback))
    with exchange.sending():
        response = really_send(request)
    with exchange.guarded():
        urllib3.tap(exchange, response.raw)
    return response


def _outgoing(request: Any, really_send: Callable[[Any], Any]) -> Outgoing:
    def send(changed: Request) -> Response:
        again = request.copy()
        again.url, again.body = changed.url, changed.body or None
        again.prepare_headers(changed.headers)
        again.prepare_content_length(again.body)
        with really_send(again) as response:
            return Response(response.status_code, response.content, response.headers)

    body = request.body.encode() if isinstance(request.body, str) else request.body or b""
    known = bytes(body) if isinstance(body, bytes | bytearray) else rest_of(body)
    described = Request(request.method, request.url, known or b"", request.headers)
    return Outgoing(described, send, streamed=known is None)
