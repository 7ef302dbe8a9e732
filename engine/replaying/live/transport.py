"""Sends a request over HTTP, for the built-in judge and for replays that have no agent."""

from functools import cache
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from replay_engine.calls import Request, Response
from replay_engine.errors import UsageError
from replay_engine.hosts import is_loopback
from replay_engine.providers.credentials import names_credential
from replay_engine.stored import MAX_VALUE_BYTES

_TIMEOUT = urllib3.Timeout(connect=10, read=600)
_KEPT_CONNECTIONS = 64
_SHORTEST_KEY = 8


def send(request: Request) -> Response:
    """One try. A redirect is not followed, since it would take the key to another host."""
    if urlsplit(request.url).scheme not in ("http", "https"):
        raise UsageError("A base URL must begin with http:// or https://.")
    if not all(value.isascii() and value.isprintable() for value in request.headers.values()):
        # The HTTP library's own complaint would quote the key.
        raise UsageError("The API key in the environment holds a character that no key has.")
    response = _pool(_proxy(request.url)).request(
        request.method,
        request.url,
        body=request.body,
        headers=request.headers,
        timeout=_TIMEOUT,
        retries=False,
        redirect=False,
        preload_content=False,
    )
    # One byte past the limit is enough for the journal to mark the answer as too large.
    body = response.read(MAX_VALUE_BYTES + 1)
    if len(body) > MAX_VALUE_BYTES:
        response.close()
    response.release_conn()
    if response.status >= 400:
        body = _without_keys(body, request)
    headers = {name.lower(): value for name, value in response.headers.items()}
    return Response(response.status, body, headers)


def _without_keys(body: bytes, request: Request) -> bytes:
    """A provider that rejects a key may quote it, and its answer goes into the log."""
    for name, value in request.headers.items():
        key = value.removeprefix("Bearer ")
        if names_credential(name) and len(key) >= _SHORTEST_KEY:
            body = body.replace(key.encode(), b"[key]")
    return body


def _proxy(url: str) -> str | None:
    parts = urlsplit(url)
    host = parts.hostname or ""
    if is_loopback(host) or proxy_bypass(host):
        return None
    return getproxies().get(parts.scheme)


@cache
def _pool(proxy: str | None) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=_KEPT_CONNECTIONS)
