import pytest

from replay_engine.errors import UsageError
from replay_engine.results.reader import resolve_replay

IDS = ["try", "try-1", "try-2"]


@pytest.mark.parametrize(("fragment", "meant"), [("try", "try"), ("-1", "try-1")])
def test_a_whole_id_or_a_unique_end_names_a_replay(fragment, meant):
    assert resolve_replay(IDS, fragment) == meant


@pytest.mark.parametrize(
    ("fragment", "problem"), [("try-", "fits several"), ("x", "is no replay"), ("", "is no replay")]
)
def test_anything_else_lists_the_latest(fragment, problem):
    with pytest.raises(UsageError, match=f"{problem}.*latest are:\n  try-2\n  try-1"):
        resolve_replay(IDS, fragment)
