"""Apache Kafka for tests. `$REPLAY_ENGINE_TEST_KAFKA` names a running broker to use instead.

For servers of a test's own, ask for `servers`: `with servers.Broker(tmp_path) as broker: ...`,
and likewise `Cluster` and `Registry`.
"""

import fcntl
import os
import shutil
import signal
import tempfile
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

from tests.kafka import jars
from tests.kafka import servers as _servers
from tests.support.needs import missing

_FOLDER = "REPLAY_ENGINE_TEST_BROKER_FOLDER"
_OWNED = pytest.StashKey[Path]()
_started = []


def pytest_configure(config):
    # xdist's workers inherit the variable, so the first that needs a broker starts it for all.
    if _FOLDER not in os.environ:
        os.environ[_FOLDER] = tempfile.mkdtemp(prefix="replay-engine-kafka-")
        config.stash[_OWNED] = Path(os.environ[_FOLDER])


def pytest_unconfigure(config):
    if folder := config.stash.get(_OWNED, None):
        if _started:
            _started.pop().kill()
        elif (folder / "pid").exists():
            with suppress(ProcessLookupError):
                os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
        shutil.rmtree(folder, ignore_errors=True)
        del os.environ[_FOLDER]
    # A worker leaves its broker running for the others, which is no leak.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        _started.clear()


def pytest_itemcollected(item):
    if {"kafka", "servers"} & set(getattr(item, "fixturenames", ())):
        item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def servers():
    """The module `tests.kafka.servers`, on a machine that can run them."""
    try:
        jars.kafka_classpath()
    except jars.UnavailableError as error:
        missing(str(error))
    return _servers


@pytest.fixture(scope="session")
def kafka(request):
    """The `host:port` of a broker that all tests share. Use topics of your own."""
    if address := os.environ.get("REPLAY_ENGINE_TEST_KAFKA"):
        return address
    servers = request.getfixturevalue("servers")
    folder = Path(os.environ[_FOLDER])
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "address").exists():
            broker = servers.Broker(folder).start()
            _started.append(broker)
            (folder / "pid").write_text(str(broker.process.pid))
            (folder / "address").write_text(broker.address)
    return (folder / "address").read_text()


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def log_url(request, tmp_path):
    """What `--log` takes, once for each back end."""
    if request.param == "kafka":
        return f"kafka://{request.getfixturevalue('kafka')}"
    return str(tmp_path / "log.db")


@pytest.fixture
def topic():
    """A name that no other test uses."""
    return f"t-{uuid.uuid4().hex[:12]}"
