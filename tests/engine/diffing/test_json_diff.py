import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.diffing.json_diff import ABSENT, json_diff
from replay_engine.rules import Rules

values = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, 1, 1.0, 2.5, "", "a", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


def found(recorded, candidate, **rules):
    return [tuple(change) for change in json_diff(recorded, candidate, Rules(**rules))]


@given(values, values)
def test_values_have_changes_exactly_when_they_would_not_match(recorded, candidate):
    assert bool(found(recorded, candidate)) == (Rules().key(recorded) != Rules().key(candidate))


@pytest.mark.parametrize(
    ("recorded", "candidate", "expected"),
    [
        ({"a": [{"b": True}]}, {"a": [{"b": 1}]}, [("/a/0/b", True, 1)]),
        ([[0], "x"], [[False], "x", "y"], [("/0/0", 0, False), ("/2", ABSENT, "y")]),
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, []),
        ({"a": None}, {}, [("/a", None, ABSENT)]),
        ({"a/b~": 1}, {"a/b~": 2}, [("/a~1b~0", 1, 2)]),
        (["a", "b", "c"], ["a", "new", "b", "c"], [("/1", ABSENT, "new")]),
        ([float("nan")], [float("nan")], []),
    ],
)
def test_a_change_names_its_field_and_both_values(recorded, candidate, expected):
    assert repr(found(recorded, candidate)) == repr(expected)


def test_a_mask_hides_only_what_it_matches():
    assert found(["at 10"], ["at 11"], mask=(r"\d+",)) == []
    assert found(["at 10"], ["by 11"], mask=(r"\d+",)) == [("/0", "at 10", "by 11")]
    assert found([10], [11, 12], mask=(r"\d+",)) != []
