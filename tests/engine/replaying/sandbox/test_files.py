"""After a replay the user's files are as they were, in this process and in the CLI's workers."""

import json
import logging
import logging.handlers
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import agent, replay_run, tool
from tests.support.desk import CLI
from tests.support.recording import record

APP = """
import asyncio, ctypes, io, json, logging, multiprocessing, os, shutil, socket, sqlite3
import subprocess, sys, tempfile
from contextlib import closing
from os import remove
from pathlib import Path
from replay_engine import agent, tool

@tool(effect="read")
def look(): return 1

def sql(statement):
    with closing(sqlite3.connect("data/orders.db")) as db, db:
        return db.execute(statement).fetchall()

@agent(name="a")
def recorded(): return look()

@agent(name="a")
def candidate():
{body}
    return look()
"""

DISCARDED = {
    "overwrite": 'Path("data/keep.txt").write_text("x"); assert open_("data/keep.txt") == "x"',
    "append": 'with open("data/keep.txt", "a") as f: f.write("x")\n'
    'assert open_("data/keep.txt") == "keptx"',
    "create": 'os.makedirs("data/a/b"); Path("data/a/b/c.txt").write_text("x")\n'
    'assert [str(p) for p in Path("data").rglob("c.*")] == ["data/a/b/c.txt"]',
    "save atomically": "fd, name = tempfile.mkstemp(dir='data'); os.close(fd)\n"
    "os.replace(name, 'data/keep.txt'); assert os.path.getsize('data/keep.txt') == 0",
    "copy over": 'shutil.copy2("data/orders.db", "data/keep.txt")',
    "truncate": 'os.truncate("data/keep.txt", 0)',
    "move out of a temporary folder": "fd, name = tempfile.mkstemp(); os.close(fd)\n"
    'shutil.move(name, "data/new")',
    "archive": 'shutil.make_archive("data/all", "zip", tempfile.mkdtemp())',
    "chmod": 'os.chmod("data/keep.txt", 0o600)',
    "chmod a folder": 'os.chmod("data/sub", 0o700)',
    "through a link": 'Path("data/link").write_text("x")',
    "empty a table": 'sql("DELETE FROM orders"); assert sql("SELECT * FROM orders") == []',
    "insert a row": 'sql("INSERT INTO orders VALUES (2)")',
}
REFUSED = {
    "delete": 'os.remove("data/keep.txt")',
    "delete, and swallow": "try: Path('data/keep.txt').unlink()\nexcept BaseException: pass",
    "delete a tree": 'shutil.rmtree("data", ignore_errors=True)',
    "rename": 'os.rename("data/keep.txt", "data/other.txt")',
    "by an early import": 'remove("data/keep.txt")',
    "raw file": 'io.FileIO("data/keep.txt", "w")',
    "link": 'os.link("data/keep.txt", tempfile.mktemp())',
    "attach": "sql(\"VACUUM INTO 'data/copy.db'\")",
    "enter a new folder": 'os.mkdir("data/new"); os.chdir("data/new")',
    "show a child a copy": 'Path("data/new").touch(); subprocess.run(["cat", "data/new"])',
    "child": 'subprocess.run(["touch", "data/child"])',
    "shell": 'os.system("echo x > data/keep.txt")',
    "git that writes": 'subprocess.run(["git", "init", "data"])',
    "git that edits": 'subprocess.run(["git", "config", "--edit"])',
    "async child": 'asyncio.run(asyncio.create_subprocess_exec("touch", "data/child"))',
    "uvloop child": "import uvloop; uvloop.run(asyncio.create_subprocess_shell('touch data/c'))",
}
HARMLESS = {
    "log": 'h = logging.FileHandler("data/keep.txt"); h.emit(logging.makeLogRecord({})); h.close()',
    "temporary files": "with tempfile.TemporaryDirectory() as d: Path(d, 'x').write_text('x')\n"
    "with tempfile.NamedTemporaryFile(dir='data') as f: f.write(b'x')",
    "git": 'subprocess.run("git rev-parse HEAD 2>/dev/null | head -1", shell=True)',
    "read a database": 'assert sql("SELECT * FROM orders") == [(1,)]',
    "forked pool": "with multiprocessing.get_context('fork').Pool(1) as p: p.map(abs, [1])",
    "null": 'Path(os.devnull).write_text("x")',
}


def snapshot():
    return {p: (p.read_bytes(), p.stat().st_mode) if p.is_file() else None for p in DATA.rglob("*")}


DATA = Path("data")


@pytest.fixture(autouse=True)
def data(isolated):
    (DATA / "sub").mkdir(parents=True)
    (DATA / "keep.txt").write_text("kept")
    (DATA / "link").symlink_to("keep.txt")
    with closing(sqlite3.connect(DATA / "orders.db")) as db:
        db.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE orders(x); INSERT INTO orders VALUES (1)"
        )


def source(body):
    return (
        APP.format(body=textwrap.indent(body, "    ")) + "def open_(p): return Path(p).read_text()"
    )


def in_process(body, **options):
    Path("app.py").write_text(source(body))
    app = {"__name__": "app"}
    exec(compile(source(body), os.path.abspath("app.py"), "exec"), app)
    return replay_run(record(app["recorded"]), app["candidate"], **options)


def in_worker(body, *flags):
    Path("app.py").write_text(source(body))
    subprocess.run([sys.executable, "-c", "import app; app.recorded()"], check=True)
    command = [*CLI, "run", "--agent", "app:candidate", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("body", DISCARDED.values(), ids=DISCARDED)
def test_a_new_write_is_discarded_and_listed(body):
    before = snapshot()
    result = in_process(body)
    assert (result.verdict, result.reason, snapshot()) == ("identical", None, before)
    assert json.loads(result.event.details)["untested"][0]["changed"]
    assert result.untested[0].startswith("A write to data/")
    assert " from app.py:" in result.untested[0]


@pytest.mark.parametrize("body", REFUSED.values(), ids=REFUSED)
def test_a_write_that_cannot_be_discarded_is_refused(body):
    before = snapshot()
    result = in_process(body)
    assert (result.verdict, snapshot()) == ("unjudged", before)
    assert result.reason.startswith("a write outside any tool: ")
    assert "--allow-write" in result.reason


@pytest.mark.parametrize("body", HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_write_leaves_nothing_in_doubt(body):
    before = snapshot()
    result = in_process(body)
    assert (result.verdict, result.reason, snapshot()) == ("identical", None, before)
    assert not any(one["changed"] for one in json.loads(result.event.details).get("untested", ()))


def test_workers_discard_and_the_report_cannot_tell():
    before = snapshot()
    done = in_worker("\n".join([DISCARDED["overwrite"], DISCARDED["empty a table"]]))
    assert (done.returncode, snapshot()) == (0, before)
    assert "? Cannot tell. This replay could not test 2 changes." in done.stdout
    assert "A write to data/keep.txt from app.py:21 was discarded." in done.stdout


def test_require_safe_makes_that_an_exit_code():
    assert in_worker(DISCARDED["overwrite"], "--require-safe").returncode == 3


def test_workers_pass_an_agent_whose_writes_are_harmless():
    before = snapshot()
    done = in_worker("\n".join(HARMLESS.values()), "--require-safe")
    assert (done.returncode, snapshot()) == (0, before), done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has Landlock.")
def test_the_kernel_stops_native_code_and_children():
    before = snapshot()
    native = 'ctypes.CDLL(None).unlink(b"data/keep.txt")\nsubprocess.run(["touch", "data/child"])'
    in_worker(native, "--allow-write", shutil.which("touch"))
    assert snapshot() == before


@pytest.mark.parametrize("replay", [in_process, in_worker])
def test_allow_write_permits_a_write_and_a_child_that_names_the_path(replay):
    body = 'os.makedirs("out/a"); Path("out/a/x").touch(); subprocess.run(["touch", "out/a/y"])'
    if replay is in_process:
        assert in_process(body, allow_write="out/a").verdict == "identical"
    else:
        assert in_worker(body, "--allow-write", "out/a", "--require-safe").returncode == 0
    assert sorted(os.listdir("out/a")) == ["x", "y"]


@tool(effect="read")
def look():
    return 1


def test_an_agent_that_always_saved_a_transcript_is_not_in_doubt():
    @agent
    def chat():
        Path(f"data/transcript-{os.urandom(8).hex()}0.json").write_text(str(look()))

    run, before = record(chat), snapshot()
    result = replay_run(run, chat)
    (entry,) = json.loads(result.event.details)["untested"]
    assert (result.verdict, entry["changed"], snapshot()) == ("identical", False, before)


def test_a_log_that_was_open_before_is_contained_and_works_afterwards():
    logger = logging.getLogger("contained")
    with closing(
        logging.handlers.RotatingFileHandler("data/app.log", maxBytes=20, backupCount=2)
    ) as handler:
        logger.addHandler(handler)

        @agent
        def chat():
            for _ in range(3):
                logger.warning("a long line of text")
            return look()

        run, before = record(chat), snapshot()
        assert (replay_run(run, chat).verdict, snapshot()) == ("identical", before)
        logger.warning("real")
        logger.removeHandler(handler)
    assert Path("data/app.log").read_text().endswith("real\n")


def test_a_file_and_a_connection_that_were_open_before_are_contained():
    with closing(sqlite3.connect("data/orders.db")) as db, open("data/keep.txt", "a") as file:

        @agent(name="a")
        def candidate():
            file.write("x")
            look()
            with db:
                db.execute("DELETE FROM orders")

        result = replay_run(record(agent(name="a")(lambda: look())), candidate)
        assert (result.verdict, db.execute("SELECT * FROM orders").fetchall()) == (
            "unjudged",
            [(1,)],
        )
        file.write("!")
        db.execute("DELETE FROM orders")
    assert Path("data/keep.txt").read_text() == "kept!"
    assert "which was open before the replay" in result.untested[0]


def test_a_thread_that_outlives_the_replay_cannot_write():
    ended, refused = threading.Event(), []

    def save_later():
        ended.wait()
        try:
            Path("data/keep.txt").write_text("late")
        except PermissionError as error:
            refused.append(error)

    late = threading.Thread(target=save_later)
    replay_run(record(agent(lambda: look())), lambda: late.start() or look())
    ended.set()
    late.join()
    assert (len(refused), Path("data/keep.txt").read_text()) == (1, "kept")


NAMES = st.sampled_from(["keep.txt", "a", "a/b", "c"])
OPERATIONS = {
    "write": lambda path, other: path.write_text("w"),
    "touch": lambda path, other: path.touch(exist_ok=False),
    "mkdir": lambda path, other: path.mkdir(),
    "read": lambda path, other: path.read_text(),
    "copy": lambda path, other: bool(shutil.copyfile(path, other)),
    "list": lambda path, other: sorted(os.listdir(path.parent)),
    "size": lambda path, other: path.is_file() and path.stat().st_size,
}


@given(st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), NAMES, NAMES), max_size=6))
def test_a_candidate_sees_what_it_would_on_a_real_disk(steps):
    def attempt(name, *paths):
        try:
            return OPERATIONS[name](*(Path("work", path) for path in paths))
        except OSError as error:
            return type(error).__name__

    def reset():
        shutil.rmtree("work", ignore_errors=True)
        os.mkdir("work")
        Path("work/keep.txt").write_text("kept")

    reset()
    run = record(candidate := agent(name="a")(lambda: [look(), *(attempt(*s) for s in steps)]))
    reset()
    assert replay_run(run, candidate).candidate.output == run.output
    assert (os.listdir("work"), Path("work/keep.txt").read_text()) == (["keep.txt"], "kept")


SENDS = {
    "uvloop over TCP": "uvloop.run(asyncio.open_connection(*TO))",
    "uvloop over UDP": "async def send():\n"
    "    made = asyncio.get_running_loop().create_datagram_endpoint\n"
    "    (await made(asyncio.DatagramProtocol, family=socket.AF_INET))[0].sendto(b'x', TO)\n"
    "uvloop.run(send())",
}


@pytest.fixture
def listeners():
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(tcp.getsockname())
        tcp.setblocking(False), udp.setblocking(False)
        yield tcp.getsockname()
        for receive in (tcp.accept, lambda: udp.recv(9)):
            with pytest.raises(BlockingIOError):
                receive()


@pytest.mark.parametrize("body", SENDS.values(), ids=SENDS)
def test_uvloop_sends_nothing(listeners, body):
    assert in_process(f"import uvloop; TO = {listeners}\n{body}").verdict == "unjudged"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has seccomp.")
@pytest.mark.parametrize("flags", [(), ("--allow-host", "127.0.0.1:1")])
def test_a_child_sends_no_datagram(listeners, flags):
    child = f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {listeners})"
    body = f"assert subprocess.run([sys.executable, '-c', {child!r}]).returncode == 1"
    assert in_worker(body, "--allow-write", sys.executable, *flags).returncode == 0
