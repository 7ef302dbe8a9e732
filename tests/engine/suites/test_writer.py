import os
from pathlib import Path

import pytest
from avro.datafile import DataFileReader
from avro.io import DatumReader

from replay_engine.errors import InputError
from replay_engine.store.suite import read_suite
from replay_engine.suites.writer import write_suite
from tests.support.scripted_runs import Script, healthy

RUNS = [healthy().run, healthy("refund").run, Script().model("Hi").run]


@pytest.fixture
def suite():
    write_suite("suite.avro", RUNS)
    return Path("suite.avro")


def events(runs):
    return [run.events for run in runs]


def test_apache_avro_reads_a_suite(suite):
    with DataFileReader(suite.open("rb"), DatumReader()) as reader:
        assert [(r["run_id"], r["seq"]) for r in reader] == [
            (event.run_id, event.seq) for run in RUNS for event in run.events
        ]


def test_the_same_runs_give_the_same_bytes_in_any_order(suite):
    write_suite("again.avro", [*reversed(list(read_suite(suite))), RUNS[1]])
    assert Path("again.avro").read_bytes() == suite.read_bytes()


def test_a_failed_write_leaves_the_suite_and_nothing_else(suite, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = suite.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_suite(suite, RUNS[:1])
    assert suite.read_bytes() == before
    assert os.listdir() == [suite.name]


def test_a_write_does_not_undo_one_that_overtook_it(suite):
    def slow():
        yield RUNS[0]
        write_suite(suite, RUNS[1:])

    with pytest.raises(InputError, match="changed"):
        write_suite(suite, slow())
    assert events(read_suite(suite)) == events(RUNS[1:])


def test_a_link_and_the_files_mode_survive(suite):
    suite.chmod(0o640)
    Path("link").symlink_to(suite)
    write_suite("link", RUNS[:1])
    assert (len(list(read_suite(suite))), suite.stat().st_mode & 0o777) == (1, 0o640)
