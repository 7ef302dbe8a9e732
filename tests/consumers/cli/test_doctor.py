from pathlib import Path

import pytest
from kafka import KafkaAdminClient

from replay_engine import log
from replay_engine.log.spool.spool import Backlog, SpoolStatus
from tests.support.scripted_runs import Script, healthy, store
from tests.support.versions import fake_distribution


def test_doctor_exits_1_for_a_fault_and_0_for_advice(command):
    store(healthy(), Script().tool("mail", effect=None).end())
    assert "no faults, 1 piece of advice" in command("doctor").stdout

    key = "sk-" + "a1" * 15
    store(leaky := Script().tool("env", result=key).end())
    command("export", "suite.avro")
    for source in ([], ["--suite", "suite.avro", "--log", "off"]):
        fault, advice = command("doctor", "--json", *source, code=1).lines
        assert (fault["check"], fault["examples"], advice["level"]) == (
            "secret",
            [leaky.id],
            "advice",
        )
        text = command("doctor", *source, code=1).output
        assert "Remedy: Revoke it" in text
        assert key not in text


def test_doctor_reads_a_real_topics_settings(command, kafka, topic):
    configs = {"cleanup.policy": "compact,delete", "retention.ms": str(7 * 86_400_000)}
    with KafkaAdminClient(bootstrap_servers=kafka) as admin:
        wanted = {"num_partitions": 1, "replication_factor": 1, "configs": configs}
        admin.create_topics({topic: wanted}, wait_for_metadata=True)

    def checks(*flags):
        where = ("--bootstrap-servers", kafka, "--topic", topic)
        return [line["check"] for line in command("doctor", "--json", *where, *flags, code=1).lines]

    assert checks() == ["compacted", "retention"]
    assert checks("--debug-cycle", "3d") == ["compacted"]


def test_doctor_does_not_pass_what_it_has_not_seen(command):
    assert "There is no log" in command("doctor", code=3).stderr
    store(healthy())
    assert "No run was selected" in command("doctor", "--name", "x", code=3).stderr
    assert "such as 12h" in command("doctor", "--debug-cycle", "soon", code=2).stderr


def test_doctor_reports_the_spool_although_the_log_cannot_be_read(command, monkeypatch):
    stuck = SpoolStatus("spool", (Backlog("kafka://broker:9092", 8, 0, "timed out"),))
    monkeypatch.setattr(log, "spool_status", lambda settings: stuck)
    result = command("doctor", code=1)
    assert "replay-engine ship" in result.stdout
    assert "There is no log" in result.stderr


def test_doctor_says_which_of_an_agents_libraries_are_captured(command):
    Path("app.py").write_text("import httpx\nimport replay_engine\nmain = lambda: None\n")
    assert "all captured" in command("doctor", "--agent", "app:main").stdout

    fake_distribution(
        "smolagents", "0.1.0", {"smolagents/__init__.py": "", "smolagents/tools.py": ""}
    )
    Path("autogen_core.py").touch()
    Path("app.py").write_text("import autogen_core, httpx, smolagents.tools\nmain = lambda: None\n")
    lines = command("doctor", "--agent", "app:main", "--json", code=1).lines

    found = {line["distribution"]: line for line in lines}
    assert [found[name]["captured"] for name in ("autogen-core", "httpx", "smolagents")] == [
        False,
        True,
        False,
    ]
    assert "@tool" in found["autogen-core"]["remedy"]
    assert found["smolagents"]["version"] == "0.1.0"
    assert "needs smolagents>=" in found["smolagents"]["problem"]


@pytest.mark.parametrize("complaint", ["At least one API key is needed", "Set GROQ_API_KEY"])
def test_doctor_sets_no_more_dummy_keys_than_an_import_asks_for(command, complaint):
    Path("app.py").write_text(
        f"import os\nassert 'GROQ_API_KEY' in os.environ, {complaint!r}\n"
        "assert 'AZURE_OPENAI_API_KEY' not in os.environ, 'no endpoint'\nmain = lambda: None\n"
    )
    assert "all captured" in command("doctor", "--agent", "app:main").stdout
