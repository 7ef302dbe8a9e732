"""Fetches Apache Kafka and a schema registry with Maven, once, into the user's cache folder."""

import fcntl
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.support.needs import output_of

KAFKA = "4.4.0"
APICURIO = "2.3.1.Final"

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "replay-engine"
_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"


class UnavailableError(Exception):
    """This machine cannot run the server."""


def kafka_classpath():
    def fetch(folder):
        shutil.copy(Path(__file__).with_name("pom.xml"), folder)
        _maven(folder, "copy-dependencies", f"-Dkafka.version={KAFKA}", "-DoutputDirectory=lib")

    return str(_cached(f"kafka-{KAFKA}", fetch) / "lib" / "*")


def registry_jar():
    def fetch(folder):
        artifact = f"io.apicurio:apicurio-registry-app:{APICURIO}:tar.gz:all"
        _maven(folder, "copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}")
        [archive] = folder.glob("*.tar.gz")
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        archive.unlink()

    return next(_cached(f"apicurio-{APICURIO}", fetch).glob("*-runner.jar"))


def _cached(name, fetch):
    version = re.match(r"\S+ (\d+)", output_of("java", "--version"))
    if not version or int(version[1]) < 17:
        raise UnavailableError("Kafka tests need Java 17 or later as `java` on the PATH")
    folder = CACHE / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            fetch(folder)
            (folder / "complete").touch()
    return folder


def _maven(folder, goal, *options):
    if not shutil.which("mvn"):
        raise UnavailableError("Kafka tests need Maven to fetch jars, and `mvn` is not on the PATH")
    command = ["mvn", "--batch-mode", "--quiet", f"{_PLUGIN}:{goal}", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UnavailableError(f"Maven could not fetch {folder.name}: {done.stdout[-500:]}")
