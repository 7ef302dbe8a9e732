"""Only `make test-lowest` runs this file: it checks that the environment is the lowest one."""

import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.needs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    "declared", PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dashboard"]
)
def test_the_lowest_version_declared_is_the_one_installed(declared):
    """A floor would go untested if it were no release, or if another dependency ruled it out."""
    requirement = Requirement(declared)
    [floor] = [each.version for each in requirement.specifier if each.operator in (">=", "~=")]
    assert Version(version(requirement.name)) == Version(floor)
