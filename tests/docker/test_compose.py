"""No Docker engine is needed: Compose checks the file, and its commands run as processes."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.kafka.servers import free_port
from tests.support.needs import ROOT, missing, output_of
from tests.support.wait import PATIENCE_S, eventually

TOKEN = "a-token-for-this-test"
DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text()
PROGRAMS = {
    "python": sys.executable,
    "replay-engine": Path(sys.executable).with_name("replay-engine"),
}


@pytest.fixture(scope="module")
def services():
    for compose in (["docker", "compose"], ["docker-compose"]):
        # `docker` may lack the plugin, and `docker-compose` may be version 1, which has no JSON.
        if "--format" in output_of(*compose, "config", "--help").partition("compose config")[2]:
            done = subprocess.run(
                [*compose, "--file", ROOT / "docker" / "compose.yaml", "config", "--format=json"],
                env={**os.environ, "REPLAY_ENGINE_TOKEN": TOKEN},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["services"]
    return missing("checking the Compose file needs Docker Compose, version 2 or later")


def test_every_port_is_bound_to_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3


def test_the_image_does_not_run_as_root():
    assert re.findall(r"^USER (\d+)", DOCKERFILE.rpartition("\nFROM ")[2], re.M) == ["10001"]


def test_what_the_image_copies_is_there_and_not_ignored():
    lines = re.findall(r"^COPY ([^-].*) \S+$", DOCKERFILE, re.M)
    copied = {name for line in lines for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


class Local:
    """A service as a process: the same command, with loopback addresses and topics of its own."""

    def __init__(self, name, service, addresses, topic):
        self.port = free_port()
        self.output = Path(f"{name}.log")
        entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1])
        program, *arguments = (service.get("entrypoint") or entrypoint) + service["command"]
        arguments = [argument.replace("0.0.0.0", "127.0.0.1") for argument in arguments]
        arguments = [re.sub(r"port=\d+", f"port={self.port}", argument) for argument in arguments]
        arguments += [f"--group={topic}-{name}"] * (arguments[0] == "consume")
        settings = {key: addresses.get(text, text) for key, text in service["environment"].items()}
        for key in ("TOPIC", "REPLAY_TOPIC", "RESULTS_TOPIC"):
            settings[f"REPLAY_ENGINE_{key}"] = f"{topic}-{key.lower()}"
        Path(name).mkdir()
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [PROGRAMS[program], *arguments],
                cwd=name,
                env=os.environ | settings,
                stdout=output,
                stderr=output,
            )

    def metrics(self):
        assert self.process.poll() is None, self.output.read_text()
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/metrics", headers={"Authorization": f"Bearer {TOKEN}"}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=PATIENCE_S) as response:
                return response.read().decode()
        except OSError:
            return ""


def test_the_services_carry_a_run_from_producer_to_dashboard(
    services, kafka, servers, topic, tmp_path
):
    with ExitStack() as stack:
        registry = stack.enter_context(servers.Registry(tmp_path / "registry"))
        addresses = {
            "kafka://kafka:19092": f"kafka://{kafka}",
            "http://registry:8081": registry.url,
        }

        def start(name):
            local = Local(name, services[name], addresses, topic)
            stack.callback(local.process.wait)
            stack.callback(local.process.kill)
            return local

        topics = start("topics")
        assert topics.process.wait(PATIENCE_S) == 0, topics.output.read_text()
        names = services.keys() - {"kafka", "registry", "topics"}
        running = {name: start(name) for name in names}

        def shows_a_divergence():
            for local in running.values():
                assert local.process.poll() is None, local.output.read_text()
            return re.search(r'verdict="diverged".*\} [1-9]', running["dashboard"].metrics())

        eventually(shows_a_divergence, 3 * PATIENCE_S, pause=0.25)
        assert all("replay_engine" in running[name].metrics() for name in ("replay", "diff"))

        for local in running.values():
            local.process.terminate()
        codes = {name: local.process.wait(PATIENCE_S) for name, local in running.items()}
        assert codes == dict.fromkeys(("producer", "replay", "diff", "dashboard"), 0)
