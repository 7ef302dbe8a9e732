"""Makes uvloop raise the audit events that asyncio does, so that a replay's sandbox sees them.

uvloop opens its sockets and starts its processes in native code, which raises none.
"""

import sys
from types import ModuleType
from typing import Any

from replay_engine.adapters import concurrency
from replay_engine.adapters.patch import wrap
from replay_engine.capture.boundary import is_replaying


def patch(module: ModuleType) -> None:
    concurrency.patch_uvloop(module)
    for name, around in (
        ("getaddrinfo", _look_up),
        ("create_connection", _connect),
        ("create_unix_connection", _connect_unix),
        ("create_datagram_endpoint", _open_datagrams),
        ("subprocess_exec", _start),
        ("subprocess_shell", _start_shell),
    ):
        wrap(module.Loop, name, around)


def _look_up(method: Any, loop: Any, /, *args: Any, **options: Any) -> Any:
    if is_replaying():
        method = sys.modules["asyncio"].BaseEventLoop.getaddrinfo
    return method(loop, *args, **options)


def _connect(
    method: Any,
    loop: Any,
    /,
    protocol_factory: Any,
    host: Any = None,
    port: Any = None,
    **rest: Any,
) -> Any:
    if host is not None:
        _audit("socket.connect", None, (host, port))
    return method(loop, protocol_factory, host, port, **rest)


def _connect_unix(
    method: Any, loop: Any, /, protocol_factory: Any, path: Any = None, **rest: Any
) -> Any:
    _audit("socket.connect", None, path)
    return method(loop, protocol_factory, path, **rest)


def _open_datagrams(
    method: Any,
    loop: Any,
    /,
    protocol_factory: Any,
    local_addr: Any = None,
    remote_addr: Any = None,
    **rest: Any,
) -> Any:
    # With no address, the native transport could later send to any host.
    _audit("socket.connect", None, remote_addr or "*")
    return method(loop, protocol_factory, local_addr, remote_addr, **rest)


def _start(method: Any, loop: Any, protocol_factory: Any, /, *words: Any, **rest: Any) -> Any:
    _audit("subprocess.Popen", words[0], words, rest.get("cwd"), None)
    return method(loop, protocol_factory, *words, **rest)


def _start_shell(method: Any, loop: Any, /, protocol_factory: Any, cmd: Any, **rest: Any) -> Any:
    _audit("subprocess.Popen", "sh", ["sh", "-c", cmd], rest.get("cwd"), None)
    return method(loop, protocol_factory, cmd, **rest)


def _audit(event: str, *args: Any) -> None:
    if is_replaying():
        sys.audit(event, *args)
