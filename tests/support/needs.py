"""What tests need from the machine, and what happens when it is absent."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(reason):
    """Skips the test, except in CI, where a quiet skip would hide a broken set-up."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(program):
    if not shutil.which(program):
        missing(f"`{program}` is not on the PATH")


def output_of(*command):
    """What a command prints, or nothing if the program is absent or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    return "" if done.returncode else done.stdout


@pytest.fixture(scope="session")
def real_data():
    """The folder of third-party runs, exchanges and exports, which is not in the repository."""
    named = os.environ.get("REPLAY_ENGINE_TEST_DATA")
    folder = Path(named) if named else ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        reason = f"no real data in {folder}; set REPLAY_ENGINE_TEST_DATA to its folder"
        (pytest.fail if named else pytest.skip)(reason)
    return folder
