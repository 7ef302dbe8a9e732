"""The installed package works beside a user's own `schemas.py` and `engine.py`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT, need

SHIPPED = ("engine", "schemas", "consumers", "pyproject.toml", "README.md", "LICENSE")
APP = """
import engine, schemas
from replay_engine import agent, tool

@tool(effect="read")
def look():
    return engine.MINE + schemas.MINE

@agent
def app():
    return look()
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return run(sys.executable, "-m", "uv", *arguments)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


def as_wheel(source):
    uv("build", source)  # the wheel is built from the sdist, which tests both
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    need("git")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All of it"]):
        run(*git, *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_it_records_and_replays_with_only_its_own_dependencies(packaged, source, tmp_path):
    uv("venv", "--python", sys.executable, "venv")
    programs = tmp_path / "venv" / "bin"
    constraints = ROOT / "constraints.txt"
    uv("pip", "install", "--python", programs / "python", "-c", constraints, packaged(source))
    shutil.rmtree(source)
    Path("app.py").write_text(APP)
    for name in ("engine.py", "schemas.py"):
        Path(name).write_text("MINE = 1")
    Path("pyproject.toml").write_text("[tool.replay-engine]\nagent = 'app:app'")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}

    run(programs / "python", "-c", "import app; app.app()", env=environment)
    replay = ["run", "--topic", "traces", "--from-offset", "--html", "report.html"]
    assert "1 identical" in run(programs / "replay-engine", *replay, env=environment)
    assert "identical" in Path("report.html").read_text()


def test_the_tests_that_the_makefile_names_exist():
    named = re.findall(r"\btests/[\w/.]*\w", (ROOT / "Makefile").read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []
