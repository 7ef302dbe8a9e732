"""Tells the user's own code from that of libraries, and finds functions in it by name."""

import inspect
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
)
_DECORATED = ("__replay_engine_tool__", "__replay_engine_agent__")


def is_users_code(file: str, module: str) -> bool:
    """Whether code in this file and module is neither a library's nor ours."""
    return not module.startswith("replay_engine.") and not file.startswith(_LIBRARY_FOLDERS)


def has_plain_function(name: str, arguments: Collection[str]) -> bool:
    """Whether the user has a function or method that this call fits, and that is not captured."""
    for function in _functions_named(name):
        if not any(hasattr(function, mark) for mark in _DECORATED):
            parameters = inspect.signature(function).parameters
            takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
            if takes_any or parameters.keys() >= set(arguments):
                return True
    return False


def module_namespaces() -> Iterator[dict[str, Any]]:
    """The global variables of each of the user's modules."""
    for name, module in list(sys.modules.items()):
        # Read from the dictionary, since asking a lazy module would make it import things.
        members = getattr(module, "__dict__", {})
        if is_users_code(members.get("__file__") or "<frozen", name):
            yield dict(members)


def _functions_named(name: str) -> Iterator[FunctionType]:
    for members in module_namespaces():
        classes = (vars(one) for one in members.values() if issubclass(type(one), type))
        for namespace in (members, *classes):
            found: Any = namespace.get(name)
            found = found.__func__ if type(found) in (staticmethod, classmethod) else found
            if type(found) is FunctionType:
                yield found
