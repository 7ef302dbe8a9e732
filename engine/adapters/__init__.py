"""Adapters make a library's calls cross the boundary, so that its users need no decorators.

These names are the public interface for writing one; `docs/adapters.md` is the guide. Ours are
declared in `builtin`, and `smolagents` is a short example. Each name is imported when first used.
"""

from typing import TYPE_CHECKING

from replay_engine.exports import lazy_exports

if TYPE_CHECKING:
    from replay_engine.adapters.adapter import Adapter
    from replay_engine.adapters.http.exchange import (
        Exchange,
        Outgoing,
        aopen_exchange,
        open_exchange,
    )
    from replay_engine.adapters.patch import with_attributes, wrap, wrap_subclasses
    from replay_engine.adapters.storage import recorded_read, skipped_write
    from replay_engine.adapters.tools import as_step
    from replay_engine.calls import Request, Response
    from replay_engine.capture.tool_state import ToolState
    from replay_engine.capture.values.encode import compare_as

__all__ = [
    "Adapter",
    "Exchange",
    "Outgoing",
    "Request",
    "Response",
    "ToolState",
    "aopen_exchange",
    "as_step",
    "compare_as",
    "open_exchange",
    "recorded_read",
    "skipped_write",
    "with_attributes",
    "wrap",
    "wrap_subclasses",
]

_MODULES = {
    "adapters.adapter": "Adapter",
    "adapters.http.exchange": "Exchange Outgoing aopen_exchange open_exchange",
    "adapters.patch": "with_attributes wrap wrap_subclasses",
    "adapters.storage": "recorded_read skipped_write",
    "adapters.tools": "as_step",
    "calls": "Request Response",
    "capture.tool_state": "ToolState",
    "capture.values.encode": "compare_as",
}

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(globals(), _MODULES)
