import base64
import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import stat
from collections import Counter
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import zstandard

from replay_engine.errors import LogError, NewerFormatError, UsageError
from replay_engine.log import open_log, open_outbox
from replay_engine.log.protocol import BadRecord, LogReplacedError
from replay_engine.log.sqlite.embedded import EmbeddedLog
from replay_engine.runs.deltas import DeltaWriter, digest
from replay_engine.schemas.trace import CallAnswered, CallMade, Tagged
from replay_engine.settings import Settings
from tests.support.logs import collect, events_of, short_run
from tests.support.wait import eventually

SETTINGS = Settings(log="state/log.db")
FORK = multiprocessing.get_context("fork")


def sql(statement, *parameters):
    with closing(sqlite3.connect(SETTINGS.log)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


@pytest.fixture
def log():
    with open_log(SETTINGS, create=True) as log:
        yield log


def test_only_the_owner_can_read_any_of_its_files(log):
    log.append("traces", short_run())
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path("state").iterdir()}
    assert {"log.db", "log.db-wal"} <= modes.keys()
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM blocks",
        "UPDATE blocks SET key = 'other'",
        "REPLACE INTO blocks SELECT * FROM blocks",
    ],
)
def test_the_file_itself_refuses_to_change_an_event(log, statement):
    log.append("traces", short_run())
    with pytest.raises(sqlite3.IntegrityError, match="immutable"):
        sql(statement)


def test_a_missing_log_is_named_and_not_created():
    with pytest.raises(LogError, match=r"no log at .*log\.db\. Record a run"):
        open_log(SETTINGS)
    assert os.listdir() == []


@pytest.mark.parametrize("url", ["off", "http://host", "kafka://", "kafka://a:b", "kafka://u:p@h"])
def test_what_names_no_log_is_a_usage_error(url):
    with pytest.raises(UsageError):
        open_log(Settings(log=url))


def test_other_files_are_refused_and_left_alone():
    os.mkdir("state")
    sql("CREATE TABLE customers (name)")
    Path("notes.txt").write_text("Not a database. " * 20)
    for name, why in [(SETTINGS.log, "no replay-engine log"), ("notes.txt", "not an SQLite")]:
        before = Path(name).read_bytes()
        with pytest.raises(LogError, match=why):
            open_log(Settings(log=name), create=True)
        assert Path(name).read_bytes() == before
    with pytest.raises(LogError, match="is a folder"):
        open_log(Settings(log="state"))


def test_a_log_from_a_newer_release_says_so(log):
    sql("PRAGMA user_version = 2")
    with pytest.raises(NewerFormatError, match=r"format 2.*Upgrade"):
        open_log(SETTINGS)


def _bomb():
    compressor = zstandard.ZstdCompressor(level=1).compressobj(size=256 << 20)
    return b"".join(compressor.compress(bytes(1 << 20)) for _ in range(256)) + compressor.flush()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda: b"rubbish", "corrupt"),
        (lambda: "text", "corrupt"),
        (lambda: zstandard.compress(b"\0\0\0\x02{}"), "not a replay-engine event"),
        (lambda: zstandard.compress(b"\0\0\0\x09{}"), "does not hold"),
        (_bomb, "more than 128 MiB"),
    ],
)
def test_a_damaged_block_is_reported_with_its_place_and_skipped(log, damage, reason):
    run = short_run()
    log.append("traces", run[:2])
    sql("INSERT INTO blocks VALUES ((1 << 40) + 2, 1, 0, 0, 'key', ?)", damage())
    log.append("traces", run[2:])
    entries = list(log.read("traces"))
    bad = entries.pop(2)
    assert isinstance(bad, BadRecord)
    assert str(bad).startswith("traces, partition 0, offset 2: ")
    assert reason in bad.reason
    assert events_of(entries) == run
    log.set_aside("dead", bad)
    assert sql("SELECT origin_offset, reason FROM dead_letters") == [(2, bad.reason)]


def test_forked_writers_lose_nothing_that_was_acknowledged_when_they_are_killed(log):
    log.append("traces", short_run("parent"))

    def write(name):
        with open(name, "w", buffering=1) as acknowledged:
            for number in range(10**6):
                log.append("traces", short_run(f"{name}-{number}"))
                print(f"{name}-{number}", file=acknowledged)

    writers = [FORK.Process(target=write, args=(name,)) for name in "abcd"]
    for name, writer in zip("abcd", writers, strict=True):
        Path(name).touch()
        writer.start()
    try:
        log.close()  # A child that trusted the parent's locks would now write to a deleted WAL.
        eventually(lambda: all(os.path.getsize(name) > 200 for name in "abcd"))
    finally:
        for writer in writers:
            writer.kill()
            writer.join()
    entries = list(log.read("traces"))
    stored = Counter(entry.event.run_id for entry in entries)
    assert {key for name in "abcd" for key in Path(name).read_text().split()} <= stored.keys()
    assert set(stored.values()) == {4}
    assert [entry.offset for entry in entries] == list(range(len(entries)))
    assert sql("PRAGMA integrity_check") == [("ok",)]


def test_processes_may_race_to_create_the_log():
    together = FORK.Barrier(6)

    def write():
        together.wait()
        open_outbox(SETTINGS).put("traces", short_run())

    writers = [FORK.Process(target=write) for _ in range(6)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    with open_log(SETTINGS) as log:
        assert len(list(log.read("traces"))) == 24


def test_a_writer_whose_log_was_deleted_starts_a_new_one():
    with closing(open_outbox(SETTINGS)) as outbox:
        outbox.put("traces", short_run())
        for path in Path("state").iterdir():
            path.unlink()
        outbox.put("traces", run := short_run())
        with open_log(SETTINGS) as log:
            assert events_of(log.read("traces")) == run


def test_a_long_read_crosses_pages_and_leaves_other_topics_out(log):
    runs = [event for _ in range(1500) for event in short_run()]
    log.append("before", short_run())
    log.append("traces", runs)
    log.append("after", short_run())
    assert events_of(log.read("traces")) == runs
    assert events_of(collect(log.subscribe("traces", {0: 1}, None), len(runs) - 1)) == runs[1:]
    assert events_of(log.read("traces", kinds=["run_ended"])) == runs[3::4]


def _tool_loop(turns):
    """Each turn's events, and the final request. The results barely compress: the worst case."""
    noise, deltas, messages = random.Random(0), DeltaWriter(), []
    run_id = short_run()[0].run_id
    for turn in range(turns):
        at = {"run_id": run_id, "timestamp_us": 10**15 + turn * 1_234_567}
        model = {**at, "step": 2 * turn + 1, "step_kind": "model", "name": "small"}
        tool = {**at, "step": 2 * turn + 2, "step_kind": "tool", "name": "fetch"}
        request = json.dumps({"model": "small", "messages": messages}).encode()
        delta = deltas.write(model["step"], request)
        call = {"id": noise.randbytes(12).hex(), "function": {"name": "fetch", "arguments": "{}"}}
        said = {"role": "assistant", "tool_calls": [call]}
        result = base64.b64encode(noise.randbytes(700)).decode()
        messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        stored = {"body": delta.new, "base_step": delta.base_step, "copies": delta.copies}
        yield CallMade(**model, **stored, seq=4 * turn, digest=digest(request)), request
        answer = json.dumps({"id": noise.randbytes(12).hex(), "choices": [{"message": said}]})
        yield CallAnswered(**model, seq=4 * turn + 1, status="ok", body=answer.encode()), request
        yield CallMade(**tool, seq=4 * turn + 2, payload="{}"), request
        yield CallAnswered(**tool, seq=4 * turn + 3, status="ok", payload=f'"{result}"'), request


@pytest.mark.parametrize(
    ("turns", "turns_per_put", "ratio"), [(20, 20, 1.5), (20, 1, 3), (200, 25, 1.1), (200, 1, 2)]
)
def test_the_files_take_little_more_than_the_final_conversation(turns, turns_per_put, ratio):
    events, requests = zip(*_tool_loop(turns), strict=True)
    # A slow model splits the events while it thinks, which is just after its call.
    cuts = [0, *range(1, len(events), 4 * turns_per_put), len(events)]
    with closing(open_outbox(SETTINGS)) as outbox:
        for start, stop in pairwise(cuts):
            outbox.put("traces", events[start:stop])
        assert outbox.drain(1)
        size = sum(path.stat().st_size for path in Path("state").iterdir())
    print(size / len(requests[-1]))
    assert size <= ratio * len(requests[-1])


def test_a_subscription_does_not_go_on_at_its_old_offset_in_a_new_file(tmp_path):
    path = tmp_path / "folder" / "log.db"

    def write():
        with EmbeddedLog(path, create=True) as writer:
            writer.append("t", [Tagged(run_id="r", seq=-1, timestamp_us=0, tags={})])

    write()
    with EmbeddedLog(path) as log, closing(log.subscribe("t", {0: 0}, None)) as subscription:
        assert len(subscription.poll(0)) == 1
        shutil.rmtree(path.parent)
        with pytest.raises(LogError, match="There is no log"):
            log.spans("t")  # It lets go of the inode, which the next file may get.
        write()

        with pytest.raises(LogReplacedError):
            subscription.poll(0)
