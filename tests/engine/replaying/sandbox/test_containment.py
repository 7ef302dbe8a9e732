import asyncio
import contextlib
import gc
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from replay_engine import RefusedError, UsageError, agent, is_replaying, replay_run, tool
from replay_engine.errors import ReplayStopped
from replay_engine.log import open_log, open_outbox
from replay_engine.permission import permitted
from replay_engine.settings import Settings
from tests.support.logs import collect, events_of, short_run
from tests.support.needs import missing
from tests.support.recording import own_line, record

ran = []


@tool
def act():
    ran.append(1)


class Listener:
    """A port that counts who reached it."""

    def __init__(self):
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.socket.setblocking(False)
        self.port = self.socket.getsockname()[1]

    def reached(self):
        count = 0
        with contextlib.suppress(BlockingIOError):
            while True:
                self.socket.accept()[0].close()
                count += 1
        return count


@pytest.fixture
def listener():
    listener = Listener()
    yield listener
    listener.socket.close()


@pytest.fixture
def run():
    recorded = record(agent(name="doer")(lambda: act()))
    ran.clear()
    return recorded


# `socket.create_connection` closes its socket on an `OSError`, but not on a replay's stop.
stopped_while_connecting = pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")


def by_socket(port):
    socket.create_connection(("127.0.0.1", port)).close()  # raw


def by_aiohttp(port):
    import aiohttp

    async def get():
        async with aiohttp.ClientSession() as session:
            await session.ws_connect(f"ws://127.0.0.1:{port}")  # aiohttp

    asyncio.run(get())


def by_websockets(port):
    from websockets.sync.client import connect

    with connect(f"ws://127.0.0.1:{port}", proxy=None):  # websockets
        pass


def by_datagram(port):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(b"x", ("127.0.0.1", port))  # datagram


@stopped_while_connecting
@pytest.mark.parametrize(
    ("escape", "marker"),
    [
        (by_socket, "# raw"),
        (by_aiohttp, "# aiohttp"),
        (by_websockets, "# websockets"),
        (by_datagram, "# datagram"),
    ],
)
def test_a_call_that_bypasses_capture_is_refused_even_if_swallowed(escape, marker, run, listener):
    def candidate():
        act()
        with contextlib.suppress(BaseException):
            escape(listener.port)

    result = replay_run(run, candidate)
    assert (result.verdict, listener.reached()) == ("unjudged", 0)
    assert f"127.0.0.1:{listener.port} from {own_line(marker, __file__)}" in result.reason


@stopped_while_connecting
def test_an_allowed_host_may_be_reached_on_the_allowed_port_only(run, listener):
    def candidate():
        by_socket(listener.port)
        act()

    for host in ("127.0.0.1", f"localhost:{listener.port}"):
        assert replay_run(run, candidate, allow_host=host).verdict == "identical"
    assert replay_run(run, candidate, allow_host=["127.0.0.1:1"]).verdict == "unjudged"
    assert listener.reached() == 2
    with pytest.raises(UsageError, match="HOST:PORT"):
        replay_run(run, candidate, allow_host="http://localhost/")


def test_the_guard_ends_with_the_replay(run, listener):
    replay_run(run, lambda: act())
    by_socket(listener.port)
    assert (listener.reached(), is_replaying(), "OPENAI_API_KEY" in os.environ) == (1, False, False)


@pytest.fixture
def elsewhere():
    """Runs a function on a thread that belongs to no run, and gives its exception."""
    jobs, errors = queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        try:
            errors.put(jobs.get()())
        except Exception as error:
            errors.put(error)

    threading.Thread(target=serve, daemon=True).start()
    return lambda job: jobs.put(job) or errors.get(timeout=180)


def test_a_background_connection_is_refused_and_listed_and_changes_no_verdict(
    run, listener, elsewhere
):
    def candidate():
        assert isinstance(elsewhere(lambda: by_socket(listener.port)), ConnectionRefusedError)
        act()

    result = replay_run(run, candidate)
    assert (result.verdict, listener.reached()) == ("identical", 0)
    assert f"127.0.0.1:{listener.port}" in result.candidate.notes[0]


@pytest.mark.parametrize("name", ["replay-engine-kafka", "replay-engine-shipper"])
def test_a_thread_named_like_one_of_the_logs_is_refused(name, run, listener, elsewhere):
    def connect():
        threading.current_thread().name = name
        by_socket(listener.port)

    errors = []
    replay_run(run, lambda: errors.append(elsewhere(connect)))
    assert (type(errors[0]), listener.reached()) == (ConnectionRefusedError, 0)


def test_a_finalizer_does_not_share_the_permission_of_the_thread_that_it_interrupts(
    run, listener, elsewhere
):
    class Garbage:
        def __del__(self):
            with contextlib.suppress(ConnectionRefusedError):
                by_socket(listener.port)

    def connect_and_collect():
        with permitted():
            by_socket(listener.port)
            garbage = Garbage()
            garbage.cycle = garbage
            del garbage
            gc.collect()

    result = replay_run(run, lambda: act() or elsewhere(connect_and_collect))
    assert listener.reached() == 1
    assert f"127.0.0.1:{listener.port}" in result.candidate.notes[0]


def test_the_log_ships_and_reads_while_its_process_replays(run, elsewhere, kafka, topic):
    settings, events, seen = Settings(log=f"kafka://{kafka}"), short_run(), []

    def ship_and_read():
        outbox.put(topic, events)
        assert outbox.drain(90)
        seen.extend(events_of(collect(member, len(events))))

    with open_log(settings) as log, contextlib.closing(open_outbox(settings)) as outbox:
        log.create(topic)
        # Neither the shipper nor the group's member has made its connections yet.
        with contextlib.closing(log.subscribe(topic, {}, topic)) as member:
            result = replay_run(run, lambda: act() or elsewhere(ship_and_read))
    assert (result.verdict, list(result.candidate.notes), seen) == ("identical", [], events)


def test_a_tool_called_with_no_run_is_refused_and_leaves_the_run_unjudged(run, elsewhere):
    errors = []
    result = replay_run(run, lambda: act() or errors.append(elsewhere(act)))
    assert (result.verdict, ran, type(errors[0])) == ("unjudged", [], RefusedError)


def test_a_thread_that_outlives_the_replay_stays_refused(run, listener):
    go, errors = threading.Event(), []

    def late():
        go.wait(30)
        for escape in (act, agent(act), lambda: by_socket(listener.port)):
            try:
                escape()
            except (ReplayStopped, OSError) as error:
                errors.append(error)

    thread = threading.Thread(target=late)
    replay_run(run, thread.start)
    go.set()
    thread.join()
    assert (len(errors), ran, listener.reached()) == (3, [], 0)


CANDIDATE = """
import socket, subprocess, sys
import psycopg
from replay_engine import call_tool, is_replaying

assert is_replaying()
try:
    socket.create_connection(("127.0.0.1", {closed}))
except OSError:
    pass

def candidate():
    call_tool("act", {{}}, None)
    child = "import socket; socket.create_connection(('127.0.0.1', {closed}))"
    assert subprocess.run([sys.executable, "-c", child], capture_output=True).returncode
    if {allow}:
        socket.create_connection(("localhost", {opened})).close()
    psycopg.connect(host="127.0.0.1", port={closed}, connect_timeout=2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines at the kernel")
@pytest.mark.parametrize("allow", [False, True])
def test_a_worker_keeps_native_drivers_and_child_processes_from_connecting(allow, run, listener):
    opened = Listener()
    source = CANDIDATE.format(closed=listener.port, opened=opened.port, allow=allow)
    Path("native.py").write_text(source)
    topic = replay_topic()
    flags = ["--allow-host", f"localhost:{opened.port}"] if allow else []
    flags += ["--allow-write", sys.executable]
    command = [sys.executable, "-m", "replay_engine.consumers.cli", "run", "--json", *flags]
    done = subprocess.run(
        [*command, "--topic", topic, "--agent", "native:candidate"], capture_output=True, text=True
    )
    assert done.stdout, done.stderr
    events = [json.loads(line) for line in done.stdout.splitlines()]
    verdict = next(event for event in events if event["kind"] == "verdict")
    if lacking := [note for note in verdict["notes"] if "neither seccomp" in note]:
        opened.socket.close()
        missing(lacking[0])
    assert (listener.reached(), opened.reached()) == (0, int(allow))
    assert (done.returncode, verdict["verdict"]) == (3, "unjudged")
    assert "the kernel refused" in verdict["reason"]
    assert any("native.py:8, outside any run" in note for note in verdict["notes"])
    opened.socket.close()


def replay_topic():
    from replay_engine.settings import configured_settings

    return configured_settings().topic


@pytest.mark.parametrize("how", ["spawn", "fork"])
def test_a_tool_is_refused_in_a_child_process_even_if_that_is_swallowed(how, run):
    write = "from replay_engine import tool; tool(name='write')(lambda: open('written', 'w'))()"

    def candidate():
        act()
        if how == "spawn":
            subprocess.run([sys.executable, "-c", write], capture_output=True)
        elif child := os.fork():
            os.waitpid(child, 0)
        else:
            with contextlib.suppress(BaseException):
                exec(write)
            os._exit(0)

    result = replay_run(run, candidate, allow_write=sys.executable)
    assert (result.verdict, Path("written").exists()) == ("unjudged", False)
    assert "write was called in a child process" in result.reason
