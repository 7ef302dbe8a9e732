import socket
import subprocess
import sys
from contextlib import closing

from prometheus_client import CollectorRegistry

from replay_engine import list_runs
from replay_engine.consumers.metrics import RecorderCollector
from replay_engine.log.blocks import Block
from replay_engine.log.kafka.config import Destination
from replay_engine.log.spool.spool import Spool
from replay_engine.settings import load_settings
from tests.kafka.servers import free_port
from tests.support.desk import scraped
from tests.support.wait import eventually

LEAVE_IN_THE_SPOOL = """
import os
from replay_engine.log.spool import shipper
from replay_engine.consumers.demo.agents import support

shipper.Shipper.step = lambda self: False
support("Where is A-1?")
os._exit(0)
"""
EVENTS = 12


def leave_a_run_in_the_spool():
    subprocess.run([sys.executable, "-c", LEAVE_IN_THE_SPOOL], check=True, timeout=120)


def test_ship_delivers_what_a_dead_process_left(command, kafka, use_log):
    use_log(f"kafka://{kafka}")
    leave_a_run_in_the_spool()

    assert f"Delivered {EVENTS} events." in command("ship").stdout

    assert [run.status for run in list_runs()] == ["ok"]
    assert "Nothing waits" in command("ship").stdout


def test_ship_fails_while_refused_events_are_left(command, kafka, use_log):
    use_log(f"kafka://{kafka}")
    settings = load_settings()
    with closing(Spool(settings.spool)) as spool:
        spool.add(Destination.of(settings), 0, settings.topic, [Block("run", 1, 0, b"damaged")])

    result = command("ship", code=3)

    assert (result.stdout, "Set aside: 1 event" in result.stderr) == ("Delivered 0 events.\n", True)


def test_what_cannot_be_shipped_is_kept_and_shows_in_the_metrics(command, background, use_log):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        use_log(f"kafka://127.0.0.1:{unused.getsockname()[1]}")
        leave_a_run_in_the_spool()

        result = command("ship", "--timeout", 0.1, "--json", code=3)
        assert "Nothing is lost" in result.stderr
        assert result.lines[0]["events"] == EVENTS

        registry = CollectorRegistry()
        registry.register(RecorderCollector())
        assert registry.get_sample_value("replay_engine_spool_events") == EVENTS

        port = free_port()
        sidecar = background("ship", "--follow", "--timeout", 0.1, "--metrics-port", port)
        eventually(lambda: sidecar.logged("shipping"))
        assert scraped(port)["replay_engine_spool_events",] == EVENTS
        assert (
            "--metrics-port" in command("ship", "--follow", "--metrics-port", port, code=2).stderr
        )
        assert sidecar.stop() == 0
