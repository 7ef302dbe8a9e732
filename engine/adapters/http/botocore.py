"""boto3's Bedrock runtime. Calls to other AWS services are not steps."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from replay_engine.adapters.http import backoff, urllib3
from replay_engine.adapters.http.exchange import Outgoing, open_exchange
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response


def patch(module: ModuleType) -> None:
    backoff.patch_retries(module)
    wrap(module.Endpoint, "create_request", _create_request)
    wrap(module.Endpoint, "_send", _send)


def _create_request(method: Any, endpoint: Any, params: Any, operation_model: Any = None) -> Any:
    """Marks a Bedrock request with a function that signs a changed copy, for live replays."""

    def signed(changed: Request) -> Any:
        known = {name.lower() for name in request.headers}
        added = {k: v for k, v in changed.headers.items() if k.lower() not in known}
        again = params | {"url": changed.url, "body": changed.body}
        again["headers"] = params["headers"] | added
        return method(endpoint, again | {"context": dict(params["context"])}, operation_model)

    request = method(endpoint, params, operation_model)
    if operation_model and operation_model.service_model.service_name == "bedrock-runtime":
        request.replay_engine_signed = signed
    return request


def _send(method: Any, endpoint: Any, request: Any) -> Any:
    from botocore.awsrequest import AWSResponse

    is_bedrock = hasattr(request, "replay_engine_signed")
    describe = partial(_outgoing, request, partial(method, endpoint))
    exchange = open_exchange(describe) if is_bedrock else None
    if exchange is None:
        return method(endpoint, request)
    if exchange.answered:
        raw = urllib3.played(exchange.playback(request=request, response=None, kwargs={}))
        return AWSResponse(request.url, raw.status, raw.headers, raw)
    with exchange.sending():
        response = method(endpoint, request)
    with exchange.guarded():
        if request.stream_output:
            urllib3.tap(exchange, response.raw)
        else:
            tap = exchange.tap(response.status_code, response.headers)
            tap.feed(response.content)
            tap.end()
    return response


def _outgoing(request: Any, really_send: Callable[[Any], Any]) -> Outgoing:
    def send(changed: Request) -> Response:
        response = really_send(request.replay_engine_signed(changed))
        return Response(response.status_code, response.content, response.headers)

    body = request.body.encode() if isinstance(request.body, str) else request.body
    headers = {k: v.decode() if isinstance(v, bytes) else v for k, v in request.headers.items()}
    known = bytes(body) if isinstance(body, bytes | bytearray) else b""
    return Outgoing(Request(request.method, request.url, known, headers), send, only_models=True)
