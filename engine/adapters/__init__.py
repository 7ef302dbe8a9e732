"""Switches on every adapter that works without a decorator."""

import functools

from replay_engine.adapters import registry
from replay_engine.capture import branches


@functools.cache
def install() -> None:
    """Patches libraries that are loaded, and others as they are imported. Imports none."""

    from replay_engine.adapters import http

    branches.install()
    http.install()
    registry.install()
