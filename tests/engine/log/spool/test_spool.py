import dataclasses
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from replay_engine.errors import InputError, LogError
from replay_engine.log import blocks, open_log, open_outbox, ship, spool_status
from replay_engine.log.kafka.config import Destination
from replay_engine.log.kafka.log import KafkaLog
from replay_engine.log.spool import shipper
from replay_engine.log.spool.shipper import ship_in_rounds
from replay_engine.log.spool.spool import Spool
from replay_engine.runs.run import fold
from replay_engine.settings import Settings
from tests.kafka.servers import free_port
from tests.support.logs import big_event, collect, events_of, short_run, succeeds
from tests.support.wait import eventually

FORK = multiprocessing.get_context("fork")

AGENT = """
import sys, replay_engine

@replay_engine.tool
def double(n): return 2 * n

@replay_engine.agent
def count(n): return double(n)

replay_engine.configure(log=sys.argv[1], strict=True)
answers = [count(n) for n in range(30)]
print(answers[-1], replay_engine.flush(0.5), "kafka" in sys.modules, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def down():
    return Settings(log=f"kafka://127.0.0.1:{free_port()}")


@pytest.fixture
def patient_shippers(monkeypatch):
    """A short time-out of `ship` then limits its retries, but not a working broker's answer."""
    usual = shipper.Shipper
    monkeypatch.setattr(shipper, "Shipper", lambda *arguments: usual(*arguments[:3]))


def leave_in_spool(settings, topic, events):
    """As a process does that stops before its shipper has sent anything."""
    with closing(Spool(settings.spool)) as spool:
        spool.add(Destination.of(settings), 0, topic, list(blocks.pack(events)))


def runs_in(log, topic):
    runs = {}
    for event in events_of(log.read(topic)):
        runs.setdefault(event.run_id, []).append(event)
    return runs


def test_an_empty_spool_is_reported_without_being_created(down):
    assert (spool_status(down).events, ship(down, 1).delivered) == (0, 0)
    assert os.listdir() == []


def test_the_next_process_delivers_what_was_left(settings, log, topic):
    leave_in_spool(settings, topic, run := short_run())
    assert spool_status(settings).events == 4
    with closing(open_outbox(settings)):
        eventually(lambda: not spool_status(settings).events)
    assert events_of(log.read(topic)) == run
    assert spool_status(settings).bytes == 0


@pytest.mark.usefixtures("patient_shippers")
def test_each_event_goes_only_to_the_cluster_it_was_recorded_for(settings, down, log, topic):
    leave_in_spool(down, topic, short_run())
    leave_in_spool(settings, topic, run := short_run())
    status = ship(Settings(), 0.5)
    [backlog] = status.backlogs
    assert (status.delivered, backlog.log, backlog.events) == (4, down.log, 4)
    assert "connection refused" in backlog.error
    with closing(open_outbox(settings)) as outbox:
        assert outbox.drain(60)
    assert events_of(log.read(topic)) == run


@pytest.mark.usefixtures("patient_shippers")
def test_a_cluster_whose_settings_are_gone_holds_up_no_other(settings, down, topic):
    gone = dataclasses.replace(down, kafka_config="gone.properties")
    leave_in_spool(gone, topic, short_run())
    leave_in_spool(settings, topic, short_run())
    status = ship(Settings(), 0.1)
    assert (status.delivered, status.events) == (4, 4)
    assert "gone.properties" in status.backlogs[0].error
    with pytest.raises(InputError):
        ship(gone, 0.1)


def test_a_sidecar_keeps_its_connection_and_does_not_repeat_its_warnings(
    settings, make_topic, topic, caplog
):
    make_topic({"retention.ms": "600000", "max.message.bytes": "20000"})
    with closing(ship_in_rounds(settings, 60)) as rounds:
        assert next(rounds).delivered == 0
        for turn in (1, 2):
            run = short_run()
            run[2] = big_event(run[2], random.randbytes(30_000))
            leave_in_spool(settings, topic, run)
            status = next(rounds)
            assert (status.delivered, status.set_aside_events) == (3, turn)
    assert (caplog.text.count("finite retention"), caplog.text.count("set aside")) == (1, 1)


def test_a_rejected_event_is_set_aside_and_holds_up_nothing(
    settings, log, make_topic, topic, caplog
):
    make_topic({"max.message.bytes": "20000"})
    runs = [short_run() for _ in range(5)]
    runs[1][2] = big_event(runs[1][2], random.randbytes(30_000))
    runs[3][2] = big_event(runs[3][2], random.randbytes(1 << 20))
    with closing(open_outbox(settings)) as outbox:
        outbox.put(topic, [event for run in runs for event in run])
        assert not outbox.drain(60)
    del runs[1][2], runs[3][2]
    assert [list(fold(events).events) for events in runs_in(log, topic).values()] == runs
    status = spool_status(settings)
    assert (status.events, status.set_aside_events) == (0, 2)
    assert all("MessageSizeTooLarge" in aside.reason for aside in status.set_aside)
    assert "set aside" in caplog.text


def test_a_compacted_topic_and_a_damaged_block_hold_up_no_other(settings, log, make_topic, topic):
    make_topic({"cleanup.policy": "compact"})
    for name in (topic, f"{topic}-damaged"):
        leave_in_spool(settings, name, short_run())
    leave_in_spool(settings, f"{topic}-good", run := short_run())
    with closing(sqlite3.connect(spool_status(settings).path)) as spool, spool:
        spool.execute("UPDATE blocks SET data = x'00' WHERE id = 2")
    compacted, damaged = ship(settings, 60).set_aside
    assert "compacted" in compacted.reason
    assert "damaged" in damaged.reason
    assert events_of(log.read(f"{topic}-good")) == run


def test_past_its_cap_the_spool_drops_new_runs_but_finishes_those_begun(down, caplog):
    small = dataclasses.replace(down, spool_limit_mb=0.01)
    run = short_run()
    with closing(open_outbox(small)) as outbox:
        assert outbox.has_room()
        outbox.put("traces", [*run[:2], big_event(run[2], random.randbytes(20_000))])
        assert [outbox.has_room() for _ in range(3)] == [False] * 3
        outbox.put("traces", run[3:])
    with closing(open_outbox(small)) as outbox:
        assert not outbox.has_room()
    eventually(lambda: spool_status(small).dropped_runs == 4)
    assert spool_status(small).events == 4
    assert caplog.text.count("spool_limit_mb (0.01), so new runs are dropped") == 2


def test_a_disk_that_is_nearly_full_takes_no_new_runs_until_it_is_cleared(down, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
    with closing(open_outbox(down)) as outbox:
        assert not outbox.has_room()
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        eventually(outbox.has_room)


def test_forked_processes_share_a_spool_and_keep_each_runs_order(settings, log, topic):
    def record(die):
        for _ in range(10):
            for event in short_run():
                outbox.put(topic, [event])
        if die:
            os.kill(os.getpid(), signal.SIGKILL)
        os._exit(0 if outbox.drain(60) else 1)

    with closing(open_outbox(settings)) as outbox:
        outbox.put(topic, short_run())
        assert outbox.drain(60)
        children = [FORK.Process(target=record, args=(die,)) for die in (False, True, False)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0, -signal.SIGKILL, 0]
        outbox.put(topic, short_run())
        assert outbox.drain(60)
    runs = runs_in(log, topic).values()
    assert [list(dict.fromkeys(e.seq for e in events)) for events in runs] == [[0, 1, 2, 3]] * 32


def test_nothing_is_lost_to_a_broker_that_is_down_then_frozen_then_killed(servers, tmp_path):
    broker = servers.Broker(tmp_path / "broker")
    settings = Settings(log=broker.url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", AGENT, broker.url], **pipes) as agent:
        # Every run has returned, none is delivered, and the agent never even loaded the client.
        assert agent.stdout.readline() == "58 False False\n"
        agent.kill()
    assert spool_status(settings).events == 120

    with closing(open_outbox(settings)) as outbox, broker, open_log(settings) as log:
        assert outbox.drain(90)
        outputs = [fold(events).output for events in runs_in(log, "traces").values()]
        assert outputs == list(range(0, 60, 2))

        impatient = KafkaLog(Destination.of(settings), timeout=0.5)
        with impatient, closing(log.subscribe("traces", {0: 120}, "watchers")) as member:
            eventually(lambda: succeeds(lambda: impatient.append("other", short_run())))
            eventually(lambda: member.poll(0.1) == [] and member.lag())
            broker.freeze()
            outbox.put("traces", run := short_run())
            assert not outbox.drain(0.3)
            with pytest.raises(LogError, match="does not answer"):
                impatient.append("other", short_run())
            member._timeout = 0.5
            with pytest.raises(LogError, match=r"Cannot follow .* does not answer"):
                member.lag()
            broker.kill()
            assert member.poll(0.3) == []
            broker.start()
            assert outbox.drain(90)
            assert events_of(collect(member, 4))[:4] == run
            eventually(lambda: succeeds(lambda: impatient.append("other", short_run())))
        assert events_of(log.find("traces", run[0].run_id))[:4] == run
