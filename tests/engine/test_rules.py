import pytest

from replay_engine.rules import Rules


@pytest.mark.parametrize(
    ("path", "left"),
    [
        ("id", {"items": [{"id": 1, "n": 2}]}),
        ("items.id", {"id": 0, "items": [{"n": 2}]}),
        ("items.0.id", {"id": 0, "items": [{"n": 2}]}),
        ("*.*.n", {"id": 0, "items": [{"id": 1}]}),
    ],
)
def test_ignored_paths(path, left):
    assert Rules().normalised({"id": 0, "items": [{"id": 1, "n": 2}]}, (path,)) == left
