import gc
import os
import sysconfig
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from replay_engine.recording import setup

pytest.register_assert_rewrite("tests.support", "replay_engine.consumers.adapter_contract")

SUPPORT = Path(__file__).parent / "support"

pytest_plugins = [
    "pytester",
    *(f"tests.support.{p.stem}" for p in sorted(SUPPORT.glob("[a-z]*.py"))),
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a broker or a process."""
    return min((os.cpu_count() or 1) + 1, 6)


@pytest.fixture(autouse=True)
def leaks_reported():
    """Makes a client or file that a test leaves open fail that test, and not a later one.

    Its finalizer warns, and warnings are errors. Freezing all older objects keeps this quick.
    """
    gc.freeze()
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def deprecations_fail_subprocesses(leaks_reported, monkeypatch, pytestconfig):
    kinds = ("DeprecationWarning", "PendingDeprecationWarning", "FutureWarning")
    ignores = [line for line in pytestconfig.getini("filterwarnings") if line != "error"]
    monkeypatch.setenv("PYTHONWARNINGS", ",".join([*(f"error::{k}" for k in kinds), *ignores]))


@pytest.fixture(autouse=True)
def isolated(leaks_reported, tmp_path, monkeypatch):
    """Each test gets a folder of its own, and none of the developer's settings or keys."""
    monkeypatch.chdir(tmp_path)
    # As in an activated environment. Otherwise suggested commands begin with the script's path.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for name in list(os.environ):
        ours = name.startswith("REPLAY_ENGINE_") and not name.startswith("REPLAY_ENGINE_TEST_")
        if ours or name.endswith(("_API_KEY", "_AUTH_TOKEN", "_BASE_URL")):
            monkeypatch.delenv(name)
    setup.reset()
    yield
    setup.reset()
