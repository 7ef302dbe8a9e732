"""The live dashboard: a read-only subscriber to the results and traces topics, and its server.

`state.Dashboard` keeps an index of each topic in memory, and `app` serves it: pages from `site`,
JSON from `api`, and events from `streams`.
"""

from importlib.util import find_spec


def missing_packages() -> list[str]:
    """The packages of the `dashboard` extra that are not installed."""
    return [name for name in ("starlette", "uvicorn") if find_spec(name) is None]
