import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from replay_engine.adapters import builtin
from tests.support.needs import ROOT

RANGED = [adapter for adapter in (*builtin.FIRST, *builtin.SECOND) if adapter.versions]


def pinned(name, files):
    lines = (line for file in files for line in file.read_text().splitlines())
    pins = (Requirement(line) for line in lines if line.startswith(f"{name}=="))
    return {Version(one.version) for pin in pins for one in pin.specifier}


@pytest.mark.parametrize("adapter", RANGED, ids=lambda adapter: adapter.distribution)
def test_both_ends_of_a_range_are_tested_and_the_manual_has_it(adapter):
    name, supported, folder = adapter.distribution, SpecifierSet(adapter.versions), ROOT / "tests"
    [lowest] = (Version(one.version) for one in supported if one.operator == ">=")
    newest = pinned(name, [ROOT / "constraints.txt", *folder.glob("versions/newest*.txt")])

    assert lowest in pinned(name, folder.glob("versions/oldest*.txt"))
    assert max(newest) in supported
    assert f"| `{name}` | `{adapter.versions}` |" in (ROOT / "docs" / "capture.md").read_text()
