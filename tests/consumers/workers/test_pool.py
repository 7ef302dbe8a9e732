import os
import signal
import sys
from pathlib import Path

import pytest

from replay_engine import load_run
from tests.support.desk import notes, of_kind, record, stored
from tests.support.wait import eventually

pytestmark = pytest.mark.usefixtures("desk_project")


def by_order(lines):
    return {load_run(v["run_id"]).input["order"]: v for v in of_kind("verdict", lines)}


def verdicts(lines):
    return {order: verdict["verdict"] for order, verdict in by_order(lines).items()}


def only_order_2(verdict):
    return {1: "identical", 2: verdict, 3: "identical", 4: "identical"}


def run_with_a_time_limit(command, *flags):
    """Returns `--timeout` and the output, under a limit that only order 2 has outlasted.

    A busy machine can take longer than the short limit over any run, so there is a long one too.
    """
    for limit in (2, 30):
        lines = command("run", *flags, "--timeout", limit, "--json", code=3).lines
        reasons = {order: verdict["reason"] or "" for order, verdict in by_order(lines).items()}
        if not any("still running" in reasons[order] for order in (1, 3, 4)):
            break
    return limit, lines


def test_a_candidate_that_raises_is_a_status_change(command):
    record(1, 2, 3, 4)

    lines = command("run", "--agent", "desk:raises", "--json", code=1).lines

    assert verdicts(lines) == only_order_2("diverged")
    assert "status_changed" in [line["type"] for line in of_kind("divergence", lines)]


@pytest.mark.parametrize(
    ("candidate", "reason"),
    [
        ("exits", "exited with code 7"),
        ("sleeps", "still running after {limit} s, at desk.py:"),
        ("spins", "still running after {limit} s"),
    ],
)
def test_a_hang_or_an_exit_costs_only_its_own_run(command, candidate, reason):
    record(1, 2, 3, 4)

    limit, lines = run_with_a_time_limit(command, "--agent", f"desk:{candidate}")

    assert verdicts(lines) == only_order_2("unjudged")
    lost = by_order(lines)[2]
    assert reason.format(limit=limit) in lost["reason"]
    assert [step.kind for step in load_run(lost["attempt_id"]).steps] == ["model"]


@pytest.mark.parametrize("candidate", ["exits_in_company", "blocks_the_loop"])
def test_the_other_runs_of_a_lost_worker_are_tried_again(command, candidate):
    record(1, 2, 3, 4)

    _, lines = run_with_a_time_limit(command, "--agent", f"desk:{candidate}", "--concurrency", 4)

    assert verdicts(lines) == only_order_2("unjudged")


def test_a_worker_killed_from_outside_costs_nothing(command):
    record(1, 2, 3, 4)

    lines = command("run", "--agent", "desk:killed_once", "--json").lines

    assert verdicts(lines) == only_order_2("identical")


def test_one_process_keeps_several_runs_in_flight(command):
    record(1, 2, 3, 4)

    command("run", "--agent", "desk:in_company", "--mode", "stepwise", "--concurrency", 4)

    assert len(notes("pid")) == 4
    assert len(set(notes("pid"))) == 1


@pytest.mark.parametrize(
    ("candidate", "setup"),
    [
        ("needs_setup", "lifespan"),
        ("needs_setup", "async_lifespan"),
        ("needs_loop", "async_lifespan"),
        ("needs_loop", "asgi_lifespan"),
        ("returns_a_coroutine", "async_lifespan"),
    ],
)
def test_the_set_up_is_entered_once_and_shares_its_loop(command, candidate, setup):
    record(1, 2, 3)

    command("run", "--agent", f"desk:{candidate}", "--setup", f"desk:{setup}")

    assert notes("") == ["entered", "left"]


def test_what_a_candidate_prints_stays_out_of_json_and_the_parent_never_imports_it(background):
    record(2)
    with open("desk.py", "a") as file:
        file.write("note(f'imported {os.getpid()}')\n")
    Path("click.py").write_text("raise ImportError('a project module, not the library')\n")
    script = Path(sys.executable).with_name("replay-engine")

    process = background("run", "--agent", "desk:prints", "--json", program=[script])

    assert process.popen.wait(60) == 0
    assert [line["kind"] for line in process.lines] == ["verdict", "summary"]
    assert process.stderr == "chatter\nmore chatter\n"
    [imported] = notes("imported")
    assert imported != f"imported {process.popen.pid}"


def test_workers_die_with_their_parent(background):
    record(2)
    process = background("run", "--agent", "desk:gated")
    worker = int(eventually(lambda: notes("waiting"))[0].split()[1])

    process.kill()

    assert eventually(lambda: not _runs(worker))


def test_sigterm_keeps_the_run_in_flight_and_says_how_to_resume(background):
    record(2)
    process = background("run", "--agent", "desk:gated", "--replay-id", "nightly")
    worker = int(eventually(lambda: notes("waiting"))[0].split()[1])

    for pid in (process.popen.pid, worker):
        os.kill(pid, signal.SIGTERM)
    Path("gate").touch()

    assert process.popen.wait(60) == 128 + signal.SIGTERM
    assert "--replay-id nightly" in process.stderr
    assert [event.verdict for event in stored("results_topic", "verdict")] == ["identical"]
    assert stored("results_topic", "summary") == []


def _runs(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    # An orphan stays a zombie where process 1 does not reap, as in many containers.
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:  # There is no /proc, or the process has only just gone.
        return True
