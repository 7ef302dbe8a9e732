"""Has the Linux kernel refuse connections, which also stops native drivers and child processes.

Neither mechanism needs a privilege, and neither can be undone. Both bind the calling thread and all
that it starts afterwards, so a thread started beforehand can still make the connections that
`network` allows.

- With no host allowed, seccomp fails every `connect`: TCP, UDP and Unix sockets.
- With hosts allowed, Landlock fails TCP connections to all other ports. It cannot tell hosts apart.
"""

import ctypes
import errno
import os
import platform
import queue
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from replay_engine.replaying.sandbox.network import AllowedHost, connect_through

REFUSED = os.strerror(getattr(errno, "ENONET", errno.ENETDOWN))
"""The error text of a connection that seccomp refused. It is rare enough to recognise that by."""

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446
_CONNECT_TCP, _RULE_NET_PORT = 2, 2
# The audit architecture, and the number of `connect` in it.
_MACHINES = {"x86_64": (0xC000003E, 42), "aarch64": (0xC00000B7, 203)}
_DEFAULT_PORTS = (80, 443)


def confine(allowed: Sequence[AllowedHost]) -> str | None:
    """Restricts this thread. Returns a note for the report if the kernel cannot do all of it."""
    if sys.platform != "linux":
        return _unconfined_note(f"{platform.system()} has no way to")
    connect_through(_UnconfinedThreads().run)
    libc = ctypes.CDLL(None, use_errno=True)
    ports = {port for each in allowed for port in ([each.port] if each.port else _DEFAULT_PORTS)}
    ways: list[Callable[[], None]] = [lambda: _seccomp(libc), lambda: _landlock(libc, ports)]
    for way in reversed(ways) if allowed else ways:
        try:
            _call(libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            way()
        except OSError:
            continue
        if allowed and way is ways[0]:
            return "This kernel has no Landlock, so --allow-host does not reach native drivers."
        return None
    return _unconfined_note("this kernel offers neither seccomp nor Landlock to")


def _unconfined_note(reason: str) -> str:
    return f"Only Python's sockets were guarded: {reason} stop a native driver from connecting."


def _seccomp(libc: ctypes.CDLL) -> None:
    if platform.machine() not in _MACHINES or sys.maxsize < 1 << 32:
        raise OSError(errno.ENOSYS, "unknown architecture")
    architecture, connect = _MACHINES[platform.machine()]
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    allow, fail = 0x7FFF0000, 0x00050000 | errno.ENONET
    program = [
        (load, 0, 0, 4),  # the architecture
        (jump_if_equal, 0, 3, architecture),
        (load, 0, 0, 0),  # the system call
        (jump_if_equal, 0, 1, connect),
        (give, 0, 0, fail),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _call(libc.prctl, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def _landlock(libc: ctypes.CDLL, ports: set[int]) -> None:
    handled = struct.pack("QQ", 0, _CONNECT_TCP)
    ruleset = _call(libc.syscall, _LANDLOCK_CREATE, handled, len(handled), 0)
    try:
        for port in ports:
            rule = struct.pack("QQ", _CONNECT_TCP, port)
            _call(libc.syscall, _LANDLOCK_ADD_RULE, ruleset, _RULE_NET_PORT, rule, 0)
        _call(libc.syscall, _LANDLOCK_RESTRICT, ruleset, 0)
    finally:
        os.close(ruleset)


def _call(function: Any, *arguments: int | bytes) -> int:
    result: int = function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class _UnconfinedThreads:
    """Runs work on threads that descend from one started before the restriction."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="replay-engine-connect", daemon=True).start()

    def run(self, work: Callable[[], Any]) -> Any:
        if os.getpid() != self._process:
            return work()  # a forked child has no such thread, so the kernel decides
        future: Future[Any] = Future()

        def job() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        self._jobs.put(job)
        return future.result()

    def _serve(self) -> None:
        while True:
            threading.Thread(target=self._jobs.get(), daemon=True).start()
