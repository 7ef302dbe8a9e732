"""Keeps a replayed candidate from the real world.

`process` switches the sandbox on. `network` refuses connections made through Python's sockets.
`files`, `databases` and `open_files` send writes to an `overlay`, `programs` refuses child
processes, and `side_effects` reports both. `kernel` holds native code to the same rules, and
`clock` and `variables` show the candidate the recording's time and environment.
"""

from typing import TYPE_CHECKING, cast

from replay_engine.capture.boundary import scope_variable

if TYPE_CHECKING:
    from replay_engine.replaying.replayer import Replayer


def current_replayer() -> "Replayer | None":
    """The replayer of the attempt that this code belongs to, even if that has ended."""
    scope = scope_variable.get()
    return cast("Replayer", scope.handler) if scope and scope.handler.replays else None
