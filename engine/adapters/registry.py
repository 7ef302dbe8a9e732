"""Installs each adapter when its library is imported, or has it stand aside."""

import functools
import logging
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from replay_engine.adapters import builtin, patch
from replay_engine.adapters.adapter import Adapter
from replay_engine.adapters.import_hooks import when_imported
from replay_engine.calls import CAPTURE_VERSION
from replay_engine.capture import draws
from replay_engine.capture.boundary import is_replaying, scope_variable, unless_replaying
from replay_engine.capture.project import live_instances
from replay_engine.errors import RefusedError

ENTRY_POINT_GROUP = "replay_engine.adapters"

_log = logging.getLogger("replay_engine")


class LibraryStatus(NamedTuple):
    """Whether a library that this process has imported is captured."""

    distribution: str
    version: str | None
    captures: str
    problem: str | None = None
    """Why it is not captured. `None` if it is."""
    remedy: str | None = None


@dataclass(slots=True)
class _Installation:
    """What has become of one adapter in this process."""

    adapter: Adapter
    since: int = 1
    in_use: bool = False
    """Whether a module that it patches has been imported."""
    problem: str | None = None
    guarded: bool = False
    """Whether a replay that uses the library is stopped at its `used_through` methods."""
    undo: list[Callable[[], None]] = field(default_factory=list)


_lock = threading.RLock()
_installations: dict[Adapter, _Installation] = {}
_complete = False
_obstacles: list[str] = []
_framework_tools: dict[str, int] = {}


def install(*, early_only: bool = False) -> None:
    """Patches the libraries that are loaded, and the others when they are imported.

    It imports no library itself, never raises, and does nothing when it is called again.
    """
    global _complete
    if _complete:
        return  # without the lock, which a forked child could find taken for good
    with _lock:
        draws.watch_uuid4()
        for since, adapters in builtin.BY_CAPTURE_VERSION.items():
            for adapter in adapters:
                if adapter in builtin.EARLY or not early_only:
                    register(adapter, since)
        if not early_only and not _complete:
            draws.watch_random()
            for adapter in _from_entry_points():
                register(adapter)
            _complete = True


def register(adapter: Adapter, since: int = 1) -> None:
    """Installs one adapter, unless it is installed already."""
    with _lock:
        if adapter not in _installations:
            installation = _installations[adapter] = _Installation(adapter, since)
            for name, function in adapter.patches.items():
                when_imported(name, partial(_patch, installation, function))


def guard_uncaptured() -> None:
    """Has a replay stop when it uses a library whose adapter stands aside. Call it at its start."""
    for installation in list(_installations.values()):
        if installation.problem:
            _guard(installation)


def replay_obstacle() -> str | None:
    """Why this process must not replay at all: it has a framework whose use it cannot even see."""
    return _obstacles[0] if _obstacles else None


def status_of(adapter: Adapter) -> LibraryStatus | None:
    """`None` until the adapter is installed and its library imported."""
    installation = _installations.get(adapter)
    if installation is None or not installation.in_use:
        return None
    version = version_of(adapter.distribution)
    remedy = (
        installation.problem
        and f"Install a version within {adapter.distribution}{adapter.versions}"
    )
    return LibraryStatus(
        adapter.distribution, version, adapter.captures, installation.problem, remedy
    )


def loaded_libraries() -> list[LibraryStatus]:
    """The status of each library that has an adapter and has been imported."""
    adapters = (adapter for adapter in list(_installations) if adapter is not builtin.PYTHON)
    return list(filter(None, map(status_of, adapters)))


@functools.cache
def version_of(distribution: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def is_framework_tool(name: str, version: int = CAPTURE_VERSION) -> bool:
    """Whether this process has a tool of that name which an adapter of that `version` captures.

    Tools may be made before any adapter is installed, so it searches the heap for a new name.
    """
    name = _spelled_alike(name)
    if name not in _framework_tools:
        classes = dict(_tool_classes())
        remember_tools(live_instances(classes) if classes else ())
    return _framework_tools.get(name, version + 1) <= version


def remember_tools(tools: Iterable[object]) -> None:
    """Keeps the names of these instances of `Adapter.tool_classes`, which may not live long."""
    classes = dict(_tool_classes())
    for tool in tools:
        with suppress(Exception):  # It is still being built, or has no name.
            path, since = next(how for base, how in classes.items() if isinstance(tool, base))
            _framework_tools[_spelled_alike(attrgetter(path)(tool))] = since


def _spelled_alike(name: str) -> str:
    """CrewAI shows a model the tool `Look up order` as `look_up_order`."""
    return name.lower().replace(" ", "_")


def _tool_classes() -> Iterator[tuple[type, tuple[str, int]]]:
    for installation in list(_installations.values()):
        for target in () if installation.problem else installation.adapter.tool_classes:
            if base := _loaded_class(target):
                yield base, (target.rpartition(":")[2].partition(".")[2], installation.since)


def _from_entry_points() -> Iterator[Adapter]:
    from importlib import metadata

    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            if not isinstance(adapter := entry.load(), Adapter):
                raise TypeError(f"{entry.value} is no Adapter")
        except Exception as error:
            _log.warning("The adapter %r cannot be loaded: %s", entry.name, error)
        else:
            yield adapter


def _patch(
    installation: _Installation, function: Callable[[ModuleType], None] | str, module: ModuleType
) -> None:
    # The library's package may be half imported here, so adapters import from it only when called.
    adapter, is_first = installation.adapter, not installation.in_use
    installation.in_use = True
    if installation.problem:
        return
    try:
        if is_first and not _is_supported(adapter):
            why = f"its adapter needs {adapter.distribution}{adapter.versions}"
        else:
            with patch.collecting_undo(installation.undo):
                (pkgutil.resolve_name(function) if isinstance(function, str) else function)(module)
            return
    except Exception as error:
        _log.debug("Patching %s failed.", module.__name__, exc_info=True)
        why = f"its adapter failed to patch {module.__name__} ({type(error).__name__}: {error})"
    if _is_namesake(adapter, module):
        installation.in_use = not is_first
    else:
        _stand_aside(installation, why)


def _is_namesake(adapter: Adapter, module: ModuleType) -> bool:
    """Whether the module is the program's own and only shares the library's name, as `agents` may.

    A vendored copy of the library lies outside its distribution too, but has its classes. Those
    may not be loaded yet when a submodule is patched, so a submodule is never taken for a namesake.
    """
    from importlib import metadata

    if "." in module.__name__:
        return False
    with suppress(metadata.PackageNotFoundError):
        installed = str(metadata.distribution(adapter.distribution).locate_file(""))
        file = Path(getattr(module, "__file__", None) or "").resolve()
        if file.is_relative_to(Path(installed).resolve()):
            return False
    targets = (*adapter.used_through, *adapter.tool_classes)
    return bool(targets) and not any(map(_loaded_class, targets))


def _loaded_class(target: str) -> Any:
    """The class of a `module:Class.attribute`, or `None` if the program has not loaded it."""
    module, _, path = target.partition(":")
    return getattr(sys.modules.get(module), "__dict__", {}).get(path.partition(".")[0])


def _is_supported(adapter: Adapter) -> bool:
    """A library with no known version, such as a vendored one, is given a try."""
    if not adapter.versions or (version := version_of(adapter.distribution)) is None:
        return True
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(adapter.versions).contains(version, prereleases=True)


def _stand_aside(installation: _Installation, why: str) -> None:
    installation.problem = why
    while installation.undo:
        installation.undo.pop()()
    cost = " Runs that use it cannot be replayed." if installation.adapter.essential else ""
    _log.warning("%s.%s", _described(installation), cost)
    if is_replaying():
        _guard(installation)


def _described(installation: _Installation) -> str:
    name = installation.adapter.distribution
    return f"{name} {version_of(name) or ''}".rstrip() + f" is not captured: {installation.problem}"


def _guard(installation: _Installation) -> None:
    if installation.guarded or not installation.adapter.essential:
        return
    installation.guarded = True
    why = f"{_described(installation)}. A replay could really run its tools"

    def refuse(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := scope_variable.get()) and unless_replaying(False, True):
            scope.handler.failed(RefusedError(why))
        return method(*args, **kwargs)

    def wrap(path: str, module: ModuleType) -> None:
        owner, _, name = path.rpartition(".")
        try:
            patch.wrap(attrgetter(owner)(module) if owner else module, name, refuse)
        except Exception:
            _obstacles.append(why)

    for target in installation.adapter.used_through:
        module, _, path = target.partition(":")
        when_imported(module, partial(wrap, path))
    if not installation.adapter.used_through:
        _obstacles.append(why)
