"""Data in format 1 opens forever. If a test here fails, fix the code and not the files."""

import shutil
from contextlib import closing

import pytest

from replay_engine.log import blocks, open_log, spool_status
from replay_engine.log.spool.spool import Spool
from replay_engine.schemas import codec
from replay_engine.settings import Settings
from tests.golden.events import RESULTS, RUN, TRACES
from tests.golden.make import DESTINATION, FOLDER, VALUES
from tests.support.logs import events_of, short_run


@pytest.mark.parametrize("name", VALUES)
def test_each_kinds_bytes_are_read_and_still_written(name):
    data = (FOLDER / name).read_bytes()
    assert codec.decode(data) == VALUES[name]
    assert codec.encode(VALUES[name]) == data


def test_a_log_is_read_and_can_be_added_to():
    with open_log(Settings(log=shutil.copy(FOLDER / "log.db", "."))) as log:
        assert events_of(log.find("traces", RUN)) == list(TRACES)
        assert events_of(log.read("traces", kinds={"tags"})) == [TRACES[-1]]
        assert events_of(log.read("results")) == list(RESULTS)
        log.append("traces", run := short_run())
        assert events_of(log.read("traces")) == [*TRACES, *run]


def test_a_spool_is_read():
    shutil.copy(FOLDER / "spool.db", ".")
    assert spool_status(Settings(spool=".")).events == len(TRACES)
    with closing(Spool(".")) as spool:
        assert spool.destinations() == [DESTINATION]
        [waiting] = spool.next_blocks(DESTINATION)
    assert tuple(map(codec.decode, blocks.unpack(waiting.data, waiting.count))) == TRACES
