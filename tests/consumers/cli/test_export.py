from pathlib import Path

from replay_engine.store.suite import read_suite
from tests.support.scripted_runs import Script, healthy, store

SUITE = Path("tests/suite.avro")


def held():
    return [run.id for run in read_suite(SUITE)]


def test_adding_in_any_order_gives_the_same_bytes(command):
    first, second = healthy(), healthy()
    store(first, second, first.late_tag(feedback="bad"))
    command("export", "whole.avro")
    command("export", SUITE, "--run", second.id)
    assert "Added 1 run to tests/suite.avro. It holds 2 runs." in command("export", SUITE).stdout
    assert SUITE.read_bytes() == Path("whole.avro").read_bytes()
    assert next(read_suite(SUITE)).tags == {"feedback": "bad"}

    [again] = command("export", SUITE, "--json").lines
    assert (again["selected"], again["added"], again["runs"]) == (2, 0, 2)


def test_replace_can_thin_out_the_suite_itself(command):
    store(kept := healthy(), Script().fail())
    command("export", SUITE)
    command("export", SUITE, "--suite", SUITE, "--status", "ok", "--replace")
    assert held() == [kept.id]


def test_a_sample_covers_each_tool_sequence_of_each_agent(command):
    failed = Script().tool("z").fail()
    distinct = [healthy("a"), healthy("a", "b"), healthy("b", "a"), healthy("a", name="other")]
    store(failed, *distinct, twin := healthy("a"), healthy("a"))

    assert "cover 4 tool sequences" in command("export", SUITE, "--sample", 1).stdout
    assert held() == [script.id for script in distinct]
    assert "Added 0 runs" in command("export", SUITE, "--sample", 1).stdout
    command("export", SUITE, "--sample", 2)
    assert held() == [script.id for script in (*distinct, twin)]


def test_the_order_in_which_parallel_calls_began_is_no_other_sequence(command):
    one = Script().tool("a", branch="1").tool("b", branch="2").end()
    store(one, Script().tool("b", branch="1").tool("a", branch="2").end())
    command("export", SUITE, "--sample", 1)
    assert held() == [one.id]


def test_an_incomplete_run_draws_a_warning_and_gives_way_to_its_whole_self(command):
    script = healthy()
    store(*script.events[:3])
    assert "Incomplete" in command("export", SUITE).stderr
    store(*script.events[3:])
    command("export", SUITE)
    assert [run.status for run in read_suite(SUITE)] == ["ok"]


def test_nothing_is_overwritten_by_mistake(command):
    store(healthy())
    command("export", SUITE)
    before = SUITE.read_bytes()
    command("export", SUITE, "--replace", "--name", "nobody", code=3)
    command("export", SUITE, "--replace", "--run", "nothing", code=2)
    assert SUITE.read_bytes() == before

    Path("notes.txt").write_text("mine")
    assert "not a suite" in command("export", "notes.txt", code=2).stderr
    assert Path("notes.txt").read_text() == "mine"
    assert "not a regular file" in command("export", "tests", code=2).stderr


def test_a_run_with_events_in_conflict_does_not_come_out_whole(command):
    script = healthy()
    store(script, script.events[3].model_copy(update={"name": "refund"}))
    command("export", SUITE)
    [run] = read_suite(SUITE)
    assert (run.status, run.fault) == ("incomplete", "two different events have the number 3")


def test_a_dash_is_refused_and_makes_no_file(command):
    store(healthy())
    assert "Name a file" in command("export", "-", code=2).stderr
    assert not Path("-").exists()


def test_an_id_that_a_suite_lacks_is_answered_with_the_command_that_lists_the_suite(command):
    store(healthy())
    command("export", SUITE)
    assert f"list --suite {SUITE}`" in command("show", "zzz", "--suite", SUITE, code=2).stderr
