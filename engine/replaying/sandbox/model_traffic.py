"""Notices a model call that leaves through `--allow-host` without being captured.

Such a call is answered by a real model, and no option of the replay applies to it, so its run
cannot be judged. It is recognised by the request line that is written to the socket.
"""

import functools
import re
import socket
import ssl
from collections.abc import Callable
from typing import Any

from replay_engine.capture.boundary import scope_variable
from replay_engine.permission import is_permitted
from replay_engine.replaying.sandbox import current_replayer

_REQUEST_LINE = re.compile(
    rb"(?:POST|GET) \S*?(/completions|/responses|/v1/messages|[gG]enerateContent|[pP]redict"
    rb"|/converse|/invoke|/api/chat|/api/generate|/realtime)"
)
_WRITES = (
    *((socket.socket, name) for name in ("send", "sendall", "sendmsg")),
    *((kind, name) for kind in (ssl.SSLSocket, ssl.SSLObject) for name in ("send", "write")),
)


@functools.cache
def watch_sockets(on_model_call: Callable[[str], None]) -> None:
    """From now on, calls the function with the endpoint of each such call."""
    for owner, name in _WRITES:
        if hasattr(owner, name):
            setattr(owner, name, _watched(getattr(owner, name), on_model_call))


def _watched(write: Any, on_model_call: Callable[[str], None]) -> Any:
    @functools.wraps(write)
    def watched(sock: Any, data: Any, *args: Any) -> Any:
        first = data[0] if isinstance(data, list | tuple) and data else data
        if isinstance(first, bytes | bytearray | memoryview) and not is_permitted():
            scope, replayer = scope_variable.get(), current_replayer()
            asked_for = scope and replayer and replayer.may_connect(scope)
            if not asked_for and (line := _REQUEST_LINE.match(bytes(first[:2048]))):
                on_model_call(line[1].decode())
        return write(sock, data, *args)

    return watched
