"""For tests that also run at the oldest version of a library, or that need one out of range."""

import textwrap
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement


def has(requirement):
    """Whether a requirement such as `langgraph>=1.2` is met."""
    needed = Requirement(requirement)
    try:
        return metadata.version(needed.name) in needed.specifier
    except metadata.PackageNotFoundError:
        return False


def needs(requirement):
    """Marks a test of something that older versions lack."""
    return pytest.mark.skipif(not has(requirement), reason=f"needs {requirement}")


def fake_distribution(name, version, files, entry_points=""):
    """Writes a package into this folder, where it hides an installed one from a new process."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/entry_points.txt": entry_points,
    }
    for path, text in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(textwrap.dedent(text))
