"""Has the Linux kernel refuse connections and writes, which stops native code and children too.

Neither mechanism needs a privilege, and neither can be undone. Both bind the calling thread and all
that it starts afterwards, so a thread started beforehand can still make the connections that
`network` allows.

- With no host allowed, seccomp fails every `connect`, and the making of a UDP socket.
- With hosts allowed, Landlock fails TCP connections to all other ports. It cannot tell hosts apart.
  A driver needs UDP to look a host up, so seccomp then fails only a `sendto` with an address.
- Landlock fails every change to a file outside the scratch folder and the allowed paths.
"""

import ctypes
import errno
import os
import platform
import queue
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from replay_engine.replaying.sandbox.network import AllowedHost, connect_through

REFUSED = os.strerror(getattr(errno, "ENONET", errno.ENETDOWN))
"""The error text of a connection that seccomp refused. It is rare enough to recognise that by."""

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446
_ASK_VERSION, _RULE_PATH, _RULE_NET_PORT = 1, 1, 2
_CONNECT_TCP = 2
_WRITE_FILE, _CHANGE_FOLDER, _MOVE, _TRUNCATE = 1 << 1, 0x1FF << 4, 1 << 13, 1 << 14
_DEVICES = (
    *("/dev/null", "/dev/zero", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"),
    *("/proc/self/fd/1", "/proc/self/fd/2", "/proc/self/task"),
)
# The audit architecture, and its numbers for `connect`, `socket` and `sendto`.
_MACHINES = {"x86_64": (0xC000003E, 42, 41, 44), "aarch64": (0xC00000B7, 203, 198, 206)}
_DEFAULT_PORTS = (80, 443)
_LOAD, _JUMP_IF_EQUAL, _AND, _RETURN = 0x20, 0x15, 0x54, 0x06
_DENIED = ("Permission denied", "readonly database")

_files_confined = False


def confine_network(allowed: Sequence[AllowedHost]) -> str | None:
    """Restricts this thread. Returns a note for the report if the kernel cannot do all of it."""
    if sys.platform != "linux":
        return _unconfined_note(f"{platform.system()} has no way to")
    connect_through(_UnconfinedThreads().run)
    ports = {port for each in allowed for port in ([each.port] if each.port else _DEFAULT_PORTS)}
    if allowed and _succeeds(partial(_limit_ports, ports)):
        _succeeds(partial(_seccomp, connections=True))
        return None
    if _succeeds(partial(_seccomp, connections=False)):
        gap = "This kernel has no Landlock, so --allow-host does not reach native drivers."
        return gap if allowed else None
    if _succeeds(partial(_limit_ports, ports)):
        return None
    return _unconfined_note("this kernel offers neither seccomp nor Landlock to")


def confine_files(writable: Sequence[str]) -> str | None:
    """Restricts this thread. Returns a note for the report if the kernel cannot."""
    global _files_confined
    _files_confined = sys.platform == "linux" and _succeeds(partial(_limit_writes, writable))
    if _files_confined:
        return None
    return "Only Python's writes were guarded: with no Landlock, native code can change files."


def is_refused_write(error: str) -> bool:
    """Whether an exception's text is what Landlock's refusal of a write would give."""
    return _files_confined and any(words in error for words in _DENIED)


def _unconfined_note(reason: str) -> str:
    return f"Only Python's sockets were guarded: {reason} stop a native driver from connecting."


def _succeeds(restrict: Callable[[ctypes.CDLL], None]) -> bool:
    libc = ctypes.CDLL(None, use_errno=True)
    try:
        _call(libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        restrict(libc)
    except OSError:
        return False
    return True


def _seccomp(libc: ctypes.CDLL, *, connections: bool) -> None:
    """Installs a filter. Each line is an operation, its two jumps (true, false) and an operand."""
    if platform.machine() not in _MACHINES or sys.maxsize < 1 << 32:
        raise OSError(errno.ENOSYS, "unknown architecture")
    architecture, connect, make_socket, sendto = _MACHINES[platform.machine()]
    # The checks end in one of the program's last two lines: fail, or allow.
    if connections:
        checks = [
            (_JUMP_IF_EQUAL, 0, 3, sendto),
            (_LOAD, 0, 0, 56),  # the length of the address
            (_JUMP_IF_EQUAL, 1, 0, 0),
        ]
    else:
        checks = [
            (_JUMP_IF_EQUAL, 7, 0, connect),
            (_JUMP_IF_EQUAL, 0, 7, make_socket),
            (_LOAD, 0, 0, 16),  # the family
            (_JUMP_IF_EQUAL, 1, 0, socket.AF_INET),
            (_JUMP_IF_EQUAL, 0, 4, socket.AF_INET6),
            (_LOAD, 0, 0, 24),  # the type, with its flags
            (_AND, 0, 0, 0xF),
            (_JUMP_IF_EQUAL, 1, 0, socket.SOCK_STREAM),
        ]
    program = [
        (_LOAD, 0, 0, 4),  # the architecture
        (_JUMP_IF_EQUAL, 0, len(checks) + 2, architecture),
        (_LOAD, 0, 0, 0),  # the system call
        *checks,
        (_RETURN, 0, 0, 0x00050000 | errno.ENONET),
        (_RETURN, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _call(libc.prctl, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def _limit_ports(ports: set[int], libc: ctypes.CDLL) -> None:
    # Any ruleset forbids moving files between folders, unless it allows that.
    with _ruleset(libc, _MOVE, _CONNECT_TCP) as ruleset:
        _allow_path(libc, ruleset, "/", _MOVE)
        for port in ports:
            rule = struct.pack("QQ", _CONNECT_TCP, port)
            _call(libc.syscall, _LANDLOCK_ADD_RULE, ruleset, _RULE_NET_PORT, rule, 0)


def _limit_writes(writable: Sequence[str], libc: ctypes.CDLL) -> None:
    version = _call(libc.syscall, _LANDLOCK_CREATE, 0, 0, _ASK_VERSION)
    changes = _WRITE_FILE | _CHANGE_FOLDER | _MOVE * (version > 1) | _TRUNCATE * (version > 2)
    on_file = changes & (_WRITE_FILE | _TRUNCATE)
    with _ruleset(libc, changes, 0) as ruleset:
        for path in map(Path, writable):
            if path.is_file() and os.access(path, os.X_OK):
                _allow_path(libc, ruleset, str(path), on_file)  # It is a program that may start.
            else:
                # Saving a file often makes another beside it, so its whole folder is opened up.
                folder = next(one for one in (path, *path.parents) if one.is_dir())
                _allow_path(libc, ruleset, str(folder), changes)
        for device in _DEVICES:
            with suppress(OSError):  # It is missing, or a pipe, which needs no rule.
                _allow_path(libc, ruleset, device, changes if os.path.isdir(device) else on_file)


@contextmanager
def _ruleset(libc: ctypes.CDLL, file_access: int, network_access: int) -> Iterator[int]:
    """Forbids these kinds of access after the block, except where the block has added a rule."""
    handled = struct.pack("QQ", file_access, network_access)
    ruleset = _call(libc.syscall, _LANDLOCK_CREATE, handled, len(handled), 0)
    try:
        yield ruleset
        _call(libc.syscall, _LANDLOCK_RESTRICT, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow_path(libc: ctypes.CDLL, ruleset: int, path: str, access: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        rule = struct.pack("=Qi", access, descriptor)
        _call(libc.syscall, _LANDLOCK_ADD_RULE, ruleset, _RULE_PATH, rule, 0)
    finally:
        os.close(descriptor)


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
