"""Patches MCP's transports, so that their HTTP is never a step and a replay opens none of them."""

import hashlib
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from replay_engine.capture.boundary import in_scope, unless_replaying
from replay_engine.finalizers import assign

_INTERNAL_ERROR = -32603


class ServerId(NamedTuple):
    """Identifies a server, exactly and loosely, by digests: its command or URL may hold a key."""

    exact: str = "in process"
    akin: str = "in process"


_servers: dict[int, ServerId] = {}
_opened_last: ContextVar[ServerId | None] = ContextVar("replay_engine_mcp_server", default=None)


def mcp_types() -> ModuleType:
    return sys.modules.get("mcp_types") or sys.modules["mcp.types"]


def server_behind(write_stream: object) -> ServerId:
    """The server of a new session. If its streams were wrapped, the last that this task opened."""
    server = _servers.get(id(write_stream)) or _opened_last.get()
    assign(_opened_last, None)
    return server or ServerId()


def patch_stdio(module: ModuleType) -> None:
    def identify(server: Any, *_: Any, **__: Any) -> ServerId:
        words = [server.command, *server.args]
        return ServerId(_digest(words), _digest([PurePath(word).name for word in words[1:]]))

    _patch(module.stdio_client, identify)


def patch_http(module: ModuleType) -> None:
    client = getattr(module, "streamable_http_client", None) or module.streamablehttp_client
    # In version 1 it also yields a function that gives the session's id.
    extra = (lambda: None,) if hasattr(module, "GetSessionIdCallback") else ()
    _patch(client, _identify_url, extra)


def patch_sse(module: ModuleType) -> None:
    _patch(module.sse_client, _identify_url)


def _identify_url(url: Any, *_: Any, **__: Any) -> ServerId:
    parts = urlsplit(str(url))
    address = parts.netloc.rpartition("@")[2]
    return ServerId(_digest([address, parts.path]), _digest([parts.path]))


def _digest(words: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()[:8]


def _patch(client: Any, identify: Callable[..., ServerId], extra: tuple[Any, ...] = ()) -> None:
    # `wrap` would come too late for callers that imported the function by name. It is made by
    # `asynccontextmanager`, so replace the generator function in its closure.
    (cell,) = client.__closure__
    connect = asynccontextmanager(cell.cell_contents)

    async def transport(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        server = identify(*args, **kwargs)
        opening = unless_replaying(partial(connect, *args, **kwargs), partial(_no_server, extra))()
        async with AsyncExitStack() as stack:
            streams = await stack.enter_async_context(_outside_any_run(opening))
            _servers[id(streams[1])] = server
            stack.callback(_servers.pop, id(streams[1]), None)
            assign(_opened_last, server)
            stack.callback(assign, _opened_last, None)
            yield streams

    cell.cell_contents = transport


class _outside_any_run:
    """Enters and exits a context manager outside the run, so that its tasks are no branches."""

    def __init__(self, context: Any) -> None:
        self._context = context

    async def __aenter__(self) -> Any:
        with in_scope(None):
            return await self._context.__aenter__()

    async def __aexit__(self, *exception: Any) -> Any:
        with in_scope(None):
            return await self._context.__aexit__(*exception)


@asynccontextmanager
async def _no_server(extra: tuple[Any, ...]) -> AsyncIterator[Any]:
    """Streams for a replay. A request that gets this far fails at once instead of hanging."""
    import anyio

    to_client, incoming = anyio.create_memory_object_stream[Any]()
    outgoing, from_client = anyio.create_memory_object_stream[Any]()

    async def refuse() -> None:
        types = mcp_types()
        error = types.ErrorData(code=_INTERNAL_ERROR, message="A replay reaches no MCP server.")
        async for sent in from_client:
            # Version 1 wraps each message in a root model.
            if isinstance(
                asked := getattr(sent.message, "root", sent.message), types.JSONRPCRequest
            ):
                reply = types.JSONRPCError(jsonrpc="2.0", id=asked.id, error=error)
                reply = reply if asked is sent.message else type(sent.message)(reply)
                await to_client.send(type(sent)(reply))

    async with to_client, incoming, outgoing, from_client, anyio.create_task_group() as tasks:
        tasks.start_soon(refuse)
        try:
            yield incoming, outgoing, *extra
        finally:
            tasks.cancel_scope.cancel()
