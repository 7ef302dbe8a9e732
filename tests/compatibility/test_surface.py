"""A program written against a release keeps working. If this fails, fix the code."""

import json
from pathlib import Path

import pytest

from tests.compatibility.commands import python
from tests.compatibility.compare import breaking_changes
from tests.support.needs import ROOT

SNAPSHOTS = sorted(Path(__file__).with_name("surfaces").glob("*.json"))


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    """Today's surface, and the output of the process that observed it."""
    path = tmp_path_factory.mktemp("surface") / "today.json"
    output = python("-m", "tests.compatibility.surface", path, PYTHONPATH=str(ROOT))
    assert path.exists(), output.stderr
    return json.loads(path.read_text()), output


@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda path: path.stem)
def test_nothing_that_a_release_offered_is_removed_or_changed(snapshot, observed):
    today, output = observed
    changes = breaking_changes(json.loads(snapshot.read_text()), today)
    assert not changes, "\n".join([f"Since {snapshot.stem}:", *changes, output.stderr])
    assert output.code == 0, output.stderr
