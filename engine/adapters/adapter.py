"""`Adapter`, the declaration of how one library is captured."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Adapter:
    """Says which versions of a library are supported, and which of its modules are patched.

    Declaring it must import nothing of the library. Each patch is applied when the program itself
    has imported that module. If the version does not fit or a patch raises, the adapter stands
    aside: its patches are undone, one line is logged, and the agent runs as it would without it.
    """

    distribution: str
    """The library's name as `pip` knows it."""
    versions: str
    """The supported versions, as in a requirement: `>=1.2,<2`."""
    captures: str
    """What it captures, in a few words for `doctor --agent`, such as `tools and sessions`."""
    patches: Mapping[str, Callable[[ModuleType], None] | str]
    """For each module of the library, a function that takes and patches it, or its
    `module:function`. A module that some supported version lacks is simply never patched."""
    used_through: tuple[str, ...] = ()
    """The methods, as `module:Class.method`, that a run calls if it really uses the library. While
    the adapter stands aside, a replay that calls one is `unjudged`. With none, every replay is."""
    essential: bool = True
    """Whether a replay must stop if the adapter stands aside. True where a tool or a store would
    otherwise really run; false where the sandbox stops the call, or nothing real is at stake."""
    tool_classes: tuple[str, ...] = ()
    """The library's classes of tool, as `module:Class.attribute`, with the attribute that holds the
    name by which a model calls the tool. A replay lets a model ask for any such tool."""
