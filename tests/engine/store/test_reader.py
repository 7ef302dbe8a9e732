import functools
import gc
import itertools
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replay_engine
from replay_engine.errors import RunNotFoundError, UnknownTopicError
from replay_engine.log import open_log
from replay_engine.rules import Rules
from replay_engine.runs.selection import Selection
from replay_engine.schemas.results import Summary
from replay_engine.schemas.trace import RunStarted
from replay_engine.store import reader
from replay_engine.store.buffer import EventBuffer
from replay_engine.store.reader import select_runs
from replay_engine.store.records import ReadStats
from tests.support.scripted_runs import EPOCH_US, Script, entries, healthy, store


class Listed:
    """As much of a log as a scan needs, over any iterable of entries."""

    def __init__(self, records):
        self.records = records

    def spans(self, topic):
        return {0: range(10**6)}

    def read(self, topic, spans=None, kinds=None):
        return () if kinds else self.records


def scan(records):
    return reader.scan(Listed(records), "traces", None, Rules(), ReadStats())


def ids(runs):
    return [run.id for run in runs]


def with_memory(patch, size):
    patch.setattr(reader, "EventBuffer", functools.partial(EventBuffer, memory=size))


def test_late_tags_select_a_run_and_the_latest_wins(log_url, topic):
    first, second = healthy(tags={"feedback": "none"}), healthy()
    bad, good, also_bad = (
        first.late_tag(feedback="bad"),
        first.late_tag(feedback="good"),
        second.late_tag(feedback="bad"),
    )
    stray = Script().late_tag(feedback="bad")
    store(also_bad, first, second, bad, good, bad, stray, log=log_url, topic=topic)

    listed = functools.partial(replay_engine.list_runs, log=log_url, topic=topic)
    assert [(run.id, run.tags) for run in listed()] == [
        (first.id, {"feedback": "good"}),
        (second.id, {"feedback": "bad"}),
    ]
    assert ids(listed(tags={"feedback": "bad"})) == [second.id]
    assert replay_engine.load_run(first.id[-12:], log_url, topic).tags == {"feedback": "good"}


def test_a_run_that_began_before_the_offset_is_skipped():
    early, late = healthy(), healthy()
    settings = store(*early.events[:3], late, *early.events[3:], *early.events[3:])
    stats = ReadStats()
    assert ids(select_runs(settings, Selection(from_offset="3"), stats)) == [late.id]
    assert stats.skipped == 1


def test_a_run_that_goes_on_past_the_end_is_skipped_and_a_dead_one_is_incomplete():
    going, dead = healthy(), Script().model("Hello")
    settings = store(*going.events[:3], dead)
    stats = ReadStats()
    with closing(open_log(settings)) as log:
        read = log.read

        def read_while_the_agent_writes(*arguments, **options):
            log.append("traces", going.events[3:4])
            return read(*arguments, **options)

        log.read = read_while_the_agent_writes
        runs = list(select_runs(settings, Selection(), stats, log))
    assert [(run.id, run.status) for run in runs] == [(dead.id, "incomplete")]
    assert stats.skipped == 1


def test_a_gap_a_lost_start_and_a_conflict_after_the_end_are_incomplete():
    gap, headless, forked = healthy(), healthy(), healthy()
    other = forked.events[3].model_copy(update={"name": "refund"})
    settings = store(*gap.events[:2], *gap.events[3:], *headless.events[1:], forked, other)
    assert [run.fault for run in select_runs(settings, Selection())] == [
        "event 2 is missing",
        "its start is missing",
        "two different events have the number 3",
    ]


SCRIPTS = [healthy(), healthy("a", "b"), Script().end(), Script().model("Hi"), healthy("c")]


@given(st.data(), st.sampled_from([0, 9_000, 10**9]))
def test_any_interleaving_with_any_repeats_gives_each_run_once(data, memory):
    turns = data.draw(st.permutations([n for n, s in enumerate(SCRIPTS) for _ in s.events]))
    cursors = [iter(script.events) for script in SCRIPTS]
    events = [next(cursors[n]) for n in turns]
    for _ in range(data.draw(st.integers(0, 3))):
        start, stop, at = sorted(data.draw(st.integers(0, len(events))) for _ in range(3))
        events[at:at] = events[start:stop]

    with pytest.MonkeyPatch.context() as patch:
        with_memory(patch, memory)
        runs = sorted(scan(entries(events)), key=lambda run: run.id)
    assert [(run.events, run.status) for run in runs] == [
        (tuple(script.events), script.run.status) for script in SCRIPTS
    ]


def test_runs_that_never_end_do_not_stay_in_memory(monkeypatch):
    with_memory(monkeypatch, 100_000)
    held = []

    def records():
        for number in range(3000):
            yield from entries([RunStarted(run_id=str(number), seq=0, timestamp_us=0, name="lost")])
        gc.collect()
        held.append(sum(type(o) is RunStarted and o.name == "lost" for o in gc.get_objects()))

    assert sum(run.status == "incomplete" for run in scan(records())) == 3000
    assert held[0] <= 60


def test_the_first_run_comes_out_long_before_the_log_ends(monkeypatch):
    with_memory(monkeypatch, 100_000)
    endless = (entry for _ in itertools.count() for entry in entries(Script().end().events))
    assert next(scan(endless)).status == "ok"


def test_a_result_event_among_traces_is_reported_with_its_position():
    script = healthy()
    settings = store(Summary(replay_id="r", timestamp_us=0), script)
    reported = []
    stats = ReadStats(reported.append)
    assert ids(select_runs(settings, Selection(), stats)) == [script.id]
    assert stats.undecodable == 1
    assert str(reported[0]).startswith("traces, partition 0, offset 0: it is a result event")


def test_an_id_may_be_cut_at_either_end_if_it_stays_unique():
    one, twin, later = healthy(at=EPOCH_US), healthy(at=EPOCH_US), healthy(at=2 * EPOCH_US)
    store(one, twin, later)
    assert replay_engine.load_run(one.id[-6:]).id == one.id
    assert replay_engine.load_run(later.id[:8]).id == later.id
    with pytest.raises(RunNotFoundError, match=f"fits several(.|\n)*{twin.id}"):
        replay_engine.load_run(one.id[:13])
    for unknown in ("nothing", "", "0" * 36):
        with pytest.raises(RunNotFoundError, match="No run in 'traces' has"):
            replay_engine.load_run(unknown)
    with pytest.raises(UnknownTopicError):
        replay_engine.load_run(one.id, topic="tracez")


def test_a_whole_id_beats_the_ids_that_it_begins():
    store(healthy(id="run-1"), healthy(id="run-10"))
    assert replay_engine.load_run("run-1").id == "run-1"


def test_a_mistyped_id_is_found_out_before_any_run_is_used():
    script = healthy()
    settings = store(script)
    assert ids(select_runs(settings, Selection(runs=(script.id, script.id[-8:])))) == [script.id]
    with pytest.raises(RunNotFoundError):
        next(select_runs(settings, Selection(runs=(script.id, "nothing"))))
