"""Digests that tell whether a replay is being resumed with the same candidate."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from replay_engine.options import ReplayOptions

_PROMPT_SUFFIXES = (".txt", ".md", ".prompt", ".j2", ".jinja", ".jinja2", ".yaml", ".yml")
_INSTALLED = {"site-packages", "dist-packages"}


def fingerprint(agent: str | None, setup: str | None, code: str, options: ReplayOptions) -> str:
    """A digest of the candidate, its code and the options, which is the same on any machine."""
    # An allowed path differs between machines, and the other two change only the exit code.
    left_out = {"allow_write", "require_safe", "gate"}
    settings = options.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    parts = [agent, setup, code, settings]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def collect_prompt_files() -> Iterator[set[str]]:
    """Collects the text and template files that are read inside the block."""
    paths: set[str] = set()
    collecting = True

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if collecting and event == "open" and arguments[1] == "r":
            path = str(arguments[0])
            if path.endswith(_PROMPT_SUFFIXES):
                paths.add(os.path.abspath(path))

    sys.addaudithook(hook)
    try:
        yield paths
    finally:
        collecting = False


def code_digest(module_names: list[str], prompts: set[str], folder: Path) -> str:
    """Digests the named modules' whole packages, and what was loaded from under `folder`.

    Only contents count, so that members of a group agree wherever the code is checked out.
    """
    loaded = {
        file
        for name, module in list(sys.modules.items())
        # `__dict__`, because a lazy module answers any other attribute by importing something.
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and name.partition(".")[0] not in ("replay_engine", "__main__")
    }
    inside = (file for file in loaded | prompts if file.startswith(str(folder)))
    paths = {path for path in map(Path, inside) if _is_project_file(path, folder)}
    for name in module_names:
        paths.update(_sources(name))
    digests = set()
    for path in paths:
        with suppress(OSError):
            digests.add(hashlib.sha256(path.read_bytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _is_project_file(path: Path, folder: Path) -> bool:
    interpreter = Path(os.__file__).parent
    return (
        path.is_relative_to(folder)
        and not _INSTALLED.intersection(path.parts)
        and not path.is_relative_to(interpreter)
    )


def _sources(module_name: str) -> Iterator[Path]:
    """The module and, since it may import them later, the other modules of its package."""
    if file := getattr(sys.modules.get(module_name), "__file__", None):
        yield Path(file)
    package = module_name.partition(".")[0]
    if package != "replay_engine":
        for folder in getattr(sys.modules.get(package), "__path__", ()):
            yield from Path(folder).rglob("*.py")
