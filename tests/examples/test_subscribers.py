import ast
import os
import shutil
import subprocess
import sys
import threading

import pytest
from kafka import KafkaProducer

from replay_engine.log import open_log
from replay_engine.schemas.results import Divergence, Summary
from replay_engine.settings import load_settings
from tests.support.needs import ROOT, missing

EXAMPLES = ROOT / "examples" / "subscribers"
SCHEMA = ROOT / "schemas" / "result.v1.avsc"


def divergence(**fields):
    common = {"replay_id": "p", "run_id": "r", "attempt_id": "a", "timestamp_us": 1, "counts": True}
    return Divergence(**common | fields)


EVENTS = [
    divergence(step=1, type="text_changed", counts=False),
    Summary(replay_id="r", timestamp_us=1),
    divergence(
        step=4,
        type="arguments_changed",
        tool="refund",
        path="/amount",
        recorded="10",
        candidate="9",
    ),
    divergence(step=5, type="tool_added", tool="a\x1b[2J\n\u202eb", candidate="{}"),
]
PRINTED = [
    "r step 4 arguments_changed refund/amount: 10 -> 9\n",
    "r step 5 tool_added a\\u001b[2J\\u000a\\u202eb: - -> {}\n",
]


def python(folder):
    return [sys.executable, EXAMPLES / "subscriber.py"]


def java(folder):
    if not (shutil.which("mvn") and shutil.which("javac")):
        missing("the Java subscriber needs Maven and a JDK")
    shutil.copytree(EXAMPLES / "java", folder, ignore=shutil.ignore_patterns("target"))
    built = subprocess.run(
        ["mvn", "--batch-mode", "--quiet", "compile", "dependency:copy-dependencies"],
        cwd=folder,
        env={**os.environ, "MAVEN_OPTS": "-XX:TieredStopAtLevel=1"},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stdout
    jars = os.pathsep.join([f"{folder}/target/classes", f"{folder}/target/dependency/*"])
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", jars, "Subscriber"]


@pytest.mark.parametrize("build", [python, java])
def test_a_subscriber_prints_the_divergences_that_count(build, kafka, topic, tmp_path):
    command = [*build(tmp_path / "build"), kafka, topic, SCHEMA]
    with open_log(load_settings(log=f"kafka://{kafka}")) as log:
        log.create(topic, 2)
        stranger = KafkaProducer(bootstrap_servers=kafka)
        stranger.send(topic, key=b"r", value=b"no event").get(30)
        stranger.close()
        log.append(topic, EVENTS)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        deadline = threading.Timer(90, process.kill)
        deadline.start()
        printed = [process.stdout.readline() for _ in PRINTED]
        deadline.cancel()
        process.kill()
        errors = process.stderr.read()
    assert printed == PRINTED, errors
    assert errors.count("Skipped") == 1


def test_the_python_subscriber_imports_none_of_our_code():
    tree = ast.parse((EXAMPLES / "subscriber.py").read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {
        n.name for node in ast.walk(tree) if isinstance(node, ast.Import) for n in node.names
    }
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    assert packages == {"fastavro", "kafka"}
