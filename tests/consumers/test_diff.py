"""The diff consumer, driven step by step."""

from pathlib import Path

import pytest

from replay_engine import agent
from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.runner.session import open_session
from replay_engine.errors import LogError
from replay_engine.log import open_log
from replay_engine.options import ReplayOptions, ReplayPlan
from replay_engine.replaying.attempt import Attempt, drive
from replay_engine.replaying.job import Job
from replay_engine.runs.selection import Selection
from replay_engine.settings import load_settings
from replay_engine.store.assembler import Assembler
from tests.agents import desk
from tests.support.desk import record, stored
from tests.support.scripted_runs import healthy
from tests.support.wait import eventually


class Watched:
    """A real log that lists the calls made to it, and can have an outage."""

    def __init__(self, log):
        self.calls = []
        self.down = set()
        self._log = log

    def __getattr__(self, name):
        self.calls.append(name)
        if name in self.down:
            raise LogError("no broker answers")
        return getattr(self._log, name)


@pytest.fixture
def log():
    record(*range(20))
    with open_log(load_settings()) as opened:
        yield Watched(opened)


@pytest.fixture
def diffs(log):
    command = ReplayCommand(load_settings(), Selection(), ReplayOptions(), continuous=True)
    with open_session(command, workers=False) as session:
        session.log = log
        session.subscribe_to_attempts(None, "group", lambda _: True)
        yield session.runner.diffs


def recorded(log):
    assembler = Assembler("traces", load_settings().rules)
    return [run for entry in log.read("traces") for run in assembler.add(entry)]


def attempt(baseline, candidate=desk.serve, **plan):
    events = []
    plan = ReplayPlan(**{"replay_id": "r", "topic": "traces", **plan})
    drive(Attempt(Job(baseline, plan), events.append), candidate)
    return events


def verdicts(diffs, count):
    eventually(lambda: (diffs.step(0), diffs.verdicts.total() >= count)[1])
    return stored("results_topic", "verdict")


def test_a_backlog_of_baselines_costs_one_read_and_no_search(log, diffs, command):
    with open("again.py", "w") as file:
        file.write("from replay_engine import agent\nserve = agent(name='desk')(lambda order: 0)")
    command("consume", "replay", "--agent", "again:serve", "--limit", 20)
    log.calls.clear()

    assert [event.verdict for event in verdicts(diffs, 20)] == ["diverged"] * 20
    assert (log.calls.count("read"), log.calls.count("find")) == (1, 0)


def test_nothing_is_lost_or_committed_while_the_log_is_down(log, diffs):
    log.append("replays", attempt(recorded(log)[0].run))
    for call in ("find", "append"):
        log.down = {call}
        with pytest.raises(LogError):
            diffs.step(0)
    assert diffs.follower._assembler.safe_offsets() == {0: 0}

    log.down = set()

    assert [event.verdict for event in verdicts(diffs, 1)] == ["identical"]
    assert diffs.follower._assembler.safe_offsets() == {0: 6}


@pytest.mark.parametrize("where", [{"topic": "expired"}, {"suite": "/nowhere/suite.avro"}])
def test_a_baseline_that_is_gone_is_unjudged(log, diffs, where):
    log.append("replays", attempt(recorded(log)[0].run, **where))

    [verdict] = verdicts(diffs, 1)

    assert (verdict.verdict, verdict.reason.partition(":")[0]) == ("unjudged", "missing recording")


@pytest.mark.parametrize(
    ("suite", "why"),
    [("damaged.avro", "damaged.avro"), ("x" * 5000, "name too long")],
    ids=["damaged", "long"],
)
def test_a_suite_that_cannot_be_read_is_unjudged_with_the_cause(log, diffs, suite, why):
    Path("damaged.avro").write_text("no suite")
    log.append("replays", attempt(recorded(log)[0].run, suite=suite))

    [verdict] = verdicts(diffs, 1)

    assert (verdict.verdict, verdict.reason.partition(":")[0]) == ("unjudged", "missing recording")
    assert why in verdict.reason
    assert "it is not in" not in verdict.reason


def test_a_run_of_no_replay_is_passed_over(log, diffs):
    log.append("replays", [*healthy().events, *attempt(recorded(log)[0].run)])

    assert [event.verdict for event in verdicts(diffs, 1)] == ["identical"]


def test_a_judge_that_only_the_log_names_is_not_imported_and_not_skipped(log, diffs):
    @agent(name="desk")
    def reworded(order):
        return "I have " + desk._serve(order)

    options = ReplayOptions(compare="decisions", judge="desk:same_meaning")
    log.append("replays", attempt(recorded(log)[0].run, reworded, options=options))

    [verdict] = verdicts(diffs, 1)

    assert verdict.verdict == "unjudged"
    assert "--judge desk:same_meaning" in verdict.reason
