"""Loads and calls the functions that a user supplies beside the agent: stubs, checks and judges."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import Any

from replay_engine.errors import UsageError
from replay_engine.targets import load


def load_function(flag: str, target: str) -> Callable[..., Any]:
    """Imports `module:function`. Raises a `UsageError` that names `flag`."""
    function: Callable[..., Any] = load(flag, target)
    if not callable(function):
        raise UsageError(f"{flag} {target} is of type {type(function).__name__}, not a function.")
    return function


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many positional arguments, as far as that can be known."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Not every built-in has a signature.
        pass
    return True


def awaited(result: Any) -> Any:
    """What a function returned, or what that gives if it is awaitable. It blocks."""
    if not inspect.isawaitable(result):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    # On a thread of its own, because the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait(result)).result()
