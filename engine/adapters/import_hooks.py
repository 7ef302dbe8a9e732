"""Calls a function when a module is imported, without importing that module.

wrapt has the same hook, but importing wrapt imports asyncio. The MCP hooks must be in place as soon
as `agent` is imported, so every program would pay for that at start-up.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_hooks: dict[str, list[Callable[[ModuleType], None]]] = defaultdict(list)


def when_imported(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Calls `hook` with the module: now if it is loaded, or else right after its import."""
    if name in sys.modules:
        __import__(name)  # waits for another thread that is in the middle of importing it
        hook(sys.modules[name])
        return
    _hooks[name].append(hook)
    if _HookFinder not in sys.meta_path:
        sys.meta_path.insert(0, _HookFinder)


class _HookFinder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                if spec.loader is not None:
                    spec.loader = _HookLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _HookLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for hook in _hooks.pop(name, ()):
            hook(module)
