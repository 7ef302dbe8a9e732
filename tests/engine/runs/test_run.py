import pickle
import pkgutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import runs
from replay_engine.calls import Ending, Outcome, ToolInvocation
from replay_engine.recording.journal import Journal
from replay_engine.runs.run import Stop, fold
from replay_engine.schemas.trace import UNSEQUENCED, Tagged
from replay_engine.stored import Stored
from tests.support.scripted_runs import Script


def whole_run():
    events = []
    journal = Journal("run", events.append)
    journal.start("agent", Stored({"q": 1}), tags={"a": "start"})
    step = journal.call(ToolInvocation("look", Stored({})))
    journal.answer(step, Outcome(result=Stored(2)))
    journal.end(Ending(output=Stored(3)))
    return events


@given(st.lists(st.integers(0, 3)), st.randoms())
def test_repeats_and_order_do_not_matter(repeats, dice):
    events = whole_run()
    delivered = events + [events[index].model_copy() for index in repeats]
    dice.shuffle(delivered)
    run = fold(delivered)
    assert (run.status, list(run.events)) == ("ok", events)


@pytest.mark.parametrize(
    ("lost", "fault"),
    [(0, "its start is missing"), (2, "event 2 is missing"), (3, "it never ended")],
)
def test_a_missing_event_makes_the_run_incomplete(lost, fault):
    events = whole_run()
    del events[lost]
    assert (fold(events).status, fold(events).fault) == ("incomplete", fault)


def test_a_conflicting_repeat_makes_the_run_incomplete():
    events = whole_run()
    run = fold([*events, events[2].model_copy(update={"payload": "9"})])
    assert (run.status, run.fault) == ("incomplete", "two different events have the number 2")


def test_the_latest_tag_wins_even_if_an_older_one_is_delivered_again():
    old, new = (
        Tagged(run_id="run", seq=UNSEQUENCED, timestamp_us=at, tags={"a": value})
        for at, value in [(1, "old"), (2, "new")]
    )
    assert fold([*whole_run(), old, new, old]).tags == {"a": "new"}


def test_a_run_crosses_to_another_process():
    run = pickle.loads(pickle.dumps(fold(whole_run())))
    assert (run.input, run.steps[0].result, run.steps[0].effect, run.output) == (
        {"q": 1},
        2,
        "write",
        3,
    )


def test_only_a_lost_or_conflicting_event_is_a_gap():
    events = whole_run()
    other = events[2].model_copy(update={"payload": "9"})
    cases = [events, events[:-1], events[1:], events[:1] + events[2:], [*events[:-1], other]]
    assert [fold(run).has_gap for run in cases] == [False, False, True, True, True]


def test_a_stopped_run_is_incomplete_for_the_reason_of_its_stop():
    script = Script()
    script.journal.abort(Stop("timeout", "it took 60 s"))
    run = script.run
    assert (run.status, run.fault, run.why_incomplete) == ("incomplete", None, "it took 60 s")


def test_runs_know_nothing_of_the_log():
    modules = [f"{runs.__name__}.{module.name}" for module in pkgutil.iter_modules(runs.__path__)]
    program = f"import sys, {', '.join(modules)}; sys.exit('replay_engine.log' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
