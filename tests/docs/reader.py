"""Does what a page of the docs tells its reader to do."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from tests.support.needs import ROOT

SHORT_ID = r"\b[0-9a-f]{12}\b"
ENVIRONMENT = {"COLUMNS": "120", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONBREAKPOINT": ""}
PROGRAMS = {
    "python": [sys.executable],
    "replay-engine": [sys.executable, "-m", "replay_engine.consumers.cli"],
    "pytest": [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-preplay_engine"],
}


class Block(NamedTuple):
    language: str
    text: str
    fragment: bool
    file: str | None


def blocks(page):
    """A page's code blocks, each with what the comment on the line before says of it."""
    pattern = r"^(?:<!-- (?:(fragment)|file: (\S+)) -->\n)?```(\w*)\n(.*?)^```"
    found = re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [Block(kind, text, bool(shown), file or None) for shown, file, kind, text in found]


def copy_example(name):
    """Puts the files of a folder under `examples/` into the current one."""
    leftovers = shutil.ignore_patterns(".*", "*.avro", "__pycache__")
    shutil.copytree(ROOT / "examples" / name, ".", ignore=leftovers, dirs_exist_ok=True)


def execute(line, typed=""):
    """Runs a command line, which may begin with `NAME=value` as in a shell."""
    words = shlex.split(line, comments=True)
    variables = dict(word.split("=", 1) for word in takewhile(lambda word: "=" in word, words))
    program, *arguments = words[len(variables) :]
    return subprocess.run(
        [*PROGRAMS[program], *arguments],
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=os.environ | ENVIRONMENT | variables,
    )


def timeless(text):
    return " ".join(re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|<?[\d.]+ m?s\b", "", text).split())


def follow(block, ids):
    """Runs each command of a console block. What the page shows must be in what it prints.

    `ids` learns the real id behind each one on the page, from the first command that shows any.
    """
    for session in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        _follow_one(session, ids)


def _follow_one(session, ids):
    line, *shown = re.sub(SHORT_ID, lambda match: ids.get(match[0], match[0]), session).splitlines()
    typed = "".join(row.removeprefix("(Pdb) ") + "\n" for row in shown if row.startswith("(Pdb)"))
    done = execute(line, typed)
    assert done.returncode == int(line.partition("# exits with ")[2] or 0), done.stdout
    if not ids and (on_the_page := re.findall(SHORT_ID, session)):
        ids |= zip(on_the_page, re.findall(SHORT_ID, done.stdout), strict=True)
        shown = [re.sub(SHORT_ID, lambda match: ids[match[0]], row) for row in shown]
    for row in shown:
        if not row.startswith("(Pdb)"):
            assert timeless(row) in timeless(done.stdout), f"$ {line}\n{done.stdout}"


def patch(diff):
    name, *rows = diff.splitlines()
    old, new = ("\n".join(row[1:] for row in rows if row[0] != other) for other in "+-")
    path = Path(name.removeprefix("--- "))
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
