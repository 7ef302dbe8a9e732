import tomllib

import pytest

from replay_engine.diffing.causes import mask_suggestion
from replay_engine.diffing.json_diff import json_diff
from replay_engine.diffing.text import changed_lines, differing_facts
from replay_engine.rules import Rules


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
    rules = Rules(mask=tuple(tomllib.loads(setting)["mask"]))
    assert list(json_diff(recorded, candidate, rules)) == []
    assert mask_suggestion(recorded, candidate + " Be brief.") is None
