"""A worker process. Its arguments are its parent's process id and the two ends of its pipes."""

import atexit
import os
import signal
import sys

from replay_engine.consumers.workers.messages import Channel
from replay_engine.consumers.workers.worker import serve

_PR_SET_PDEATHSIG = 1


def main(parent: int, incoming: int, outgoing: int) -> None:
    _die_with(parent)
    # A supervisor signals every process of a service at once. The parent decides when this one
    # stops, or else each restart would be blamed on the runs in flight.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    os.set_inheritable(incoming, False)
    os.set_inheritable(outgoing, False)
    sys.argv[1:] = []
    serve(Channel(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")))
    # An ordinary exit would wait for every thread that the candidate has left running.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _die_with(parent: int) -> None:
    """Has Linux kill this process when its parent dies, even if no thread can see the pipe end."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
