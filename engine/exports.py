"""Lets a package offer names that are imported only when they are first used."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(namespace: dict[str, Any], modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`. `modules` gives the names, separated by spaces, of each module."""

    def find(name: str) -> Any:
        for module, names in modules.items():
            if name in names.split():
                value = namespace[name] = getattr(import_module(f"replay_engine.{module}"), name)
                return value
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    return find
