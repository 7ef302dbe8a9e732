"""The permission that exempts the engine's own work from a replay's sandbox.

Code that holds it may connect anywhere, may call a model outside any run, and sees the real clock.
The log's threads hold it, and so do a judge and a live replay's call to its model.
"""

from contextvars import ContextVar

from replay_engine.finalizers import collecting, context_value

_permitted: ContextVar[bool] = ContextVar("replay_engine_permitted", default=False)


def permitted() -> context_value[bool]:
    """Holds the permission for a `with` block. A new thread must take it for itself."""
    return context_value(_permitted, True)


def is_permitted() -> bool:
    """A finalizer never is: the garbage collector may run the candidate's on any thread."""
    return _permitted.get() and not collecting()
