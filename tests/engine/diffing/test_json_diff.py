import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.diffing.align import longest_rising
from replay_engine.diffing.headlines import contrast
from replay_engine.diffing.json_diff import ABSENT, json_diff
from replay_engine.diffing.text import (
    changed_lines,
    differing_facts,
    mask_suggestion,
)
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


@given(st.lists(st.integers(0, 20), unique=True, max_size=8))
def test_no_rising_subsequence_is_longer_than_the_one_found(numbers):
    kept = [numbers[position] for position in longest_rising(numbers)]
    best = []
    for number in numbers:
        best.append(
            1 + max((n for n, x in zip(best, numbers, strict=False) if x < number), default=0)
        )
    assert kept == sorted(kept)
    assert len(kept) == max(best, default=0)


@pytest.mark.parametrize(
    ("recorded", "candidate"),
    [
        ("Your refund is $1,250.00.", "We will refund 1250 dollars."),
        ("1. Call us\n2. Quote ZFA04Y", "Quote **ZFA04Y** when you call."),
        ("This is IMPORTANT.", "It is important."),
        ("It leaves on May 5th.", "Departure: 05 May."),
        ("Allow 3-5 days.", "Allow 3 to 5 days."),
        ("Write to a@b.example.", "Our address is a@b.example, thanks"),
    ],
)
def test_rewording_keeps_the_facts(recorded, candidate):
    assert differing_facts(recorded, candidate) == ([], [])


@pytest.mark.parametrize(
    ("recorded", "candidate", "gone", "come"),
    [
        ("You get $10.", "You get $100.", ["10"], ["100"]),
        ("It costs 10.5", "It costs 10.05", ["10.5"], ["10.05"]),
        ("Balance: -$20", "Balance: $20", ["-20"], ["20"]),
        ("From JFK.", "From LGA.", ["JFK"], ["LGA"]),
        ("Order A1 shipped.", "It shipped.", ["A1"], []),
        ("See https://a.example/x.", "See https://a.example/y.", ["https://a.example/x"], None),
        ("退款10元", "退款20元", ["10"], ["20"]),
        ("2024-05-20", "2024-05-21", ["20"], ["21"]),
        ("42.\n", "43.\n", ["42"], ["43"]),
    ],
)
def test_another_number_or_identifier_is_another_fact(recorded, candidate, gone, come):
    facts = differing_facts(recorded, candidate)
    assert facts[0] == gone
    assert come is None or facts[1] == come


def test_a_headline_shows_the_words_around_a_change():
    text = '"Accept a return within {} days of purchase. Send a label by email."'
    assert contrast(text.format(30), text.format(14)) == (
        "…within 30 days of… → …within 14 days of…"
    )
    assert contrast("10", None) == "10 → (absent)"


def test_the_changed_part_of_a_very_long_line_is_in_view():
    lines = changed_lines("keep\n" + "x" * 5000 + " old", "keep\n" + "x" * 5000 + " new")
    assert [line[0] + line[-3:] for line in lines.split("\n")] == ["-old", "+new"]
    assert len(lines) < 900


@pytest.mark.parametrize(
    ("recorded", "candidate"),
    [
        ("Today is 2026-01-02.", "Today is 2026-03-04."),
        ("Now: 2026-01-02T10:00:01.5", "Now: 2026-01-02T11:30:00.25"),
        ("It is Monday, May 4, 2026", "It is Friday, June 12, 2026"),
        ("id 0190a2b4-1111-7222-8333-444455556666", "id 0190a2b4-aaaa-7222-8333-44445555bbbb"),
    ],
)
def test_the_suggested_mask_works_as_written(recorded, candidate):
    advice = mask_suggestion(recorded, candidate)
    setting = advice[advice.index("mask = ") : advice.index(" in [tool")]
    assert found(recorded, candidate, mask=tuple(tomllib.loads(setting)["mask"])) == []
    assert mask_suggestion(recorded, candidate + " Be brief.") is None
