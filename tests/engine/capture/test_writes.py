import builtins
import io
import os
import pickle
from pathlib import Path

import pytest

from replay_engine import agent, tool
from replay_engine.capture.writes import name_digest
from tests.support.recording import record


def test_only_files_that_a_run_writes_outside_its_tools_are_noted():
    @agent
    def save():
        Path("draft-2026-01-02.txt").write_text("x")
        os.replace("draft-2026-01-02.txt", dst="final.txt")
        Path("input.txt").read_text()
        tool(name="store")(lambda: Path("in-tool.txt").touch())()

    Path("input.txt").touch()
    noted = record(save).typed_details.writes
    names = ("draft-2027-03-04.txt", "final.txt", "input.txt", "in-tool.txt")
    assert [name_digest(name) in noted for name in names] == [True, True, False, False]


def test_the_watched_functions_behave_as_before():
    record(agent(lambda: None))

    class Reader:
        opener = open

    assert builtins.open is io.open
    assert os.open in os.supports_dir_fd
    assert pickle.loads(pickle.dumps(open)) == open
    with pytest.raises(FileNotFoundError, match="absent"):
        Reader().opener("absent")
