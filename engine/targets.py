"""Imports what the user names as `module:function`, and says plainly why when that fails."""

import os
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from replay_engine.errors import UsageError


def check_target(flag: str, target: str) -> str:
    """Checks the form of `module:function`, and returns the module's name. Raises `UsageError`."""
    module, _, attribute = target.partition(":")
    if module.endswith(".py") or os.sep in module:
        dotted = os.path.normpath(module).removesuffix(".py").replace(os.sep, ".").lstrip(".")
        raise UsageError(
            f"{flag} takes a module, not a file. Try {flag} {dotted}:{attribute or 'FUNCTION'}"
        )
    if not all(module.split(".")) or not all(p.isidentifier() for p in attribute.split(".")):
        raise UsageError(
            f"{flag} is written module:function, as in support.app:support, not {target!r}."
        )
    return module


def load(flag: str, target: str) -> Any:
    """Imports the object that `module:function` names. Raises a `UsageError` that names `flag`."""
    name = check_target(flag, target)
    try:
        found: Any = import_module(name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f"{flag} {target}: there is no module {error.name!r} in {os.getcwd()} or among "
                "the installed packages. Run the command from the folder that holds it."
            ) from error
        raise UsageError(f"{flag} {target}: importing {name} {raised(error)}") from error
    for part in target.partition(":")[2].split("."):
        if not hasattr(found, part):
            nearest = get_close_matches(part, dir(found), n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise UsageError(f"{flag} {target}: {name} has no {part!r}.{hint}")
        found = getattr(found, part)
    return found


def raised(error: BaseException) -> str:
    """Describes an exception for a message, as in `raised KeyError: 'URL' (app.py:3)`."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]  # a task group's own message names no cause
    where = own_line(traceback.extract_tb(error.__traceback__))
    return f"raised {type(error).__name__}: {error}" + (f" ({where})" if where else "")


def own_line(stack: Iterable[traceback.FrameSummary]) -> str | None:
    """The innermost line of a stack that lies in the user's project."""
    folder = os.getcwd() + os.sep
    own = [
        f"{frame.filename.removeprefix(folder)}:{frame.lineno}"
        for frame in stack
        if frame.filename.startswith(folder) and "-packages" not in frame.filename
    ]
    return own[-1] if own else None
