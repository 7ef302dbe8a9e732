"""Most of these tests need a framework that `.venv` lacks. `make test-versions` runs them all."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

# Set before any framework is imported, so that none reports its use or looks for a cloud.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_TESTING="true",
    CREWAI_TRACING_ENABLED="false",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    NO_GCE_CHECK="true",
    OTEL_SDK_DISABLED="true",
)


def pytest_ignore_collect(collection_path):
    """Leaves out the tests of a framework that is not installed, unless they are named."""
    name = collection_path.stem.removeprefix("test_")
    if name == collection_path.stem:
        return None
    with suppress(ModuleNotFoundError):
        if find_spec("google.adk" if name == "adk" else name):
            return None
    return True


def pytest_collection_modifyitems(items):
    # The frameworks warn of their own deprecations, and leave their own clients open.
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.filterwarnings("ignore"))


@pytest.fixture(autouse=True)
def own_home(isolated, deprecations_fail_subprocesses, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "home" / "dspy"))
