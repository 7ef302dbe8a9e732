"""The live dashboard: a read-only subscriber to the results and traces topics, and its server.

`state.Dashboard` keeps an index of each topic in memory, and `app` serves it: pages from `site`,
and JSON and events from `api`.
"""

from importlib.util import find_spec

from replay_engine.errors import UsageError


def missing_packages() -> list[str]:
    """The packages of the `dashboard` extra that are not installed."""
    return [name for name in ("starlette", "uvicorn") if find_spec(name) is None]


class NotFoundError(UsageError):
    """An address names a replay, a group, a run or a step that is not there."""
