from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from replay_engine.clock import now_us
from replay_engine.errors import UsageError
from replay_engine.runs.selection import Selection, parse_tags, parse_time, start_offsets
from tests.support.scripted_runs import EPOCH_US, Script

ONE = {0: range(200)}
TWO = {0: range(100, 200), 1: range(50)}


@pytest.mark.parametrize(
    ("spec", "spans", "expected"),
    [
        (None, TWO, {0: 100, 1: 0}),
        ("earliest", TWO, {0: 100, 1: 0}),
        ("LATEST", TWO, {0: 200, 1: 50}),
        ("120", ONE, {0: 120}),
        ("200", ONE, {0: 200}),
        ("0", {0: range(5), 1: range(9)}, {0: 0, 1: 0}),
        ("0:120, 1:8", TWO, {0: 120, 1: 8}),
        ("1:8", TWO, {0: 100, 1: 8}),
    ],
)
def test_every_form_of_offset(spec, spans, expected):
    assert start_offsets(spec, spans, "traces") == expected


@pytest.mark.parametrize(
    ("spec", "spans", "message"),
    [
        ("0:99", TWO, "has expired: the earliest that is kept is 100"),
        ("0", TWO, "has expired"),
        ("201", ONE, "past the end, which is 200"),
        ("2:0", TWO, "partition 2, but 'traces' has partitions 0 to 1"),
        ("120", TWO, "ambiguous.*--from-offset 0:100,1:0"),
        ("0:1,0:2", ONE, "twice"),
        *((bad, ONE, "Give earliest, latest") for bad in ["-1", "1.5", "0:", "²", "9" * 5000]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_offset_says_why(spec, spans, message):
    with pytest.raises(UsageError, match=message):
        start_offsets(spec, spans, "traces")


@pytest.mark.parametrize(
    ("condition", "selected"),
    [
        ({"name": "support"}, True),
        ({"name": "supp"}, False),
        ({"status": "failed"}, True),
        ({"status": "ok"}, False),
        ({"tags": {"tier": "gold"}}, True),
        ({"tags": {"tier": "gold", "user": "ann"}}, False),
        ({"tool": "get_*"}, True),
        ({"tool": "gpt-4o"}, False),
        ({"model": "gpt-4o"}, True),
        ({"model": "*-08-06"}, True),
        ({"model": "gpt-4"}, False),
        ({"since_us": EPOCH_US}, True),
        ({"since_us": EPOCH_US + 1}, False),
        ({"until_us": EPOCH_US}, False),
        ({"text": "help THE customer"}, True),
        ({"text": 'zürich "hb"'}, True),
        ({"text": "4711"}, True),
        ({"text": "out of stock"}, True),
        ({"text": "finish_reason"}, False),
    ],
    ids=str,
)
def test_each_condition(condition, selected):
    script = Script(tags={"tier": "gold"}, at=EPOCH_US).model('To Zürich "HB"', model="gpt-4o")
    run = script.tool("get_order", result={"total": 4711}).fail().run
    assert Selection(**condition).matches(run) is selected


def test_times_are_moments_or_spans_ago():
    moment = datetime(2026, 3, 1, 9, tzinfo=UTC)
    assert parse_time("2026-03-01T09:00Z", "") == parse_time(moment, "") == 1_772_355_600_000_000
    assert parse_time("2026-03-01", "") == datetime(2026, 3, 1).timestamp() * 1e6
    for ago in ("1h30m", "1.5h", timedelta(minutes=90)):
        before = now_us()
        assert before <= parse_time(ago, "") + 5400_000_000 <= now_us()


def test_the_ends_of_the_calendar_are_times_too():
    assert parse_time("0001-01-01", "") == parse_time(datetime.min, "") < 0
    assert parse_time("9999-12-31T23:59:59.999999", "") == parse_time(datetime.max, "") > now_us()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: parse_time("yesterday", "--since"),
        lambda: parse_time("5", "--since"),
        lambda: parse_tags(["feedback"]),
        lambda: parse_tags(["=bad"]),
        lambda: parse_tags(["a=1", "a=2"]),
        lambda: Selection(status="good"),
        lambda: Selection(limit=-1),
        lambda: Selection(runs=("",)),
        lambda: Selection(suite=Path("s.avro"), from_offset="5"),
    ],
)
def test_mistakes_are_usage_errors(mistake):
    with pytest.raises(UsageError):
        mistake()
