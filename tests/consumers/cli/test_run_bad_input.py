import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from replay_engine import agent, flush
from tests.support.desk import of_kind, record
from tests.support.scripted_runs import Script, store

pytestmark = pytest.mark.usefixtures("desk_project")

RUN = ("run", "--agent", "desk:serve")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "There is no candidate"),
        ("--agent desk", "module:function"),
        ("--agent app/desk.py:serve", "Try --agent app.desk:serve"),
        ("--agent desk:serve --model other", "--mode stepwise"),
        ("--agent desk:serve --no-agent --mode stepwise", "not both"),
        ("--no-agent", "needs --mode stepwise"),
        ("--mode stepwise --set temperature", "KEY=JSON"),
        ("--mode stepwise --set temperature=NaN", "is not JSON"),
        ("--mode stepwise --system-prompt absent.txt", "absent.txt"),
        ("--mode stepwise --model=", "--model is empty"),
        ("--mode stepwise --base-url=", "--base-url is empty"),
        ("--mode stepwise --base-url localhost:9", "http(s)://HOST"),
        ("--mode stepwise --base-url http://127.0.0.1:port", "http(s)://HOST"),
        ("--mode stepwise --base-url http://127.0.0.1:9/v1?key=secret", "http(s)://HOST"),
        ("--mode stepwise --base-url http://me:secret@127.0.0.1:9", "holds a credential"),
        ("--agent desk:serve --mode live --model other --only nothing", "no recorded call"),
        ("--agent desk:serve --timeout nan", "--timeout"),
        ("--agent desk:serve --workers 0", "--workers"),
        ("--agent desk:serve --group g", "Add --follow"),
        ("--agent desk:serve --follow --run abc", "without --follow"),
        ("--agent desk:serve --replay-topic traces", "three topics"),
        ("--agent desk:serve --replay-id=", "--replay-id"),
        ("--agent desk:serve --allow-host http://x/y", "--allow-host"),
        ("--agent desk:serve --suite absent.avro", "absent.avro"),
        ("--agent desk:serve --html desk.py/report.html", "report.html"),
        ("--agent desk:serve --judge absent:judge", "no module 'absent'"),
        ("--agent absent:serve", "no module 'absent'"),
        ("--agent desk:srve", "Did you mean 'serve'?"),
        ("--agent broken:serve", "raised KeyError: 'URL' (broken.py:1)"),
        ("--agent grouped:serve", "raised OSError: no server"),
        ("--agent quits:serve", "exited with code 4 while it was loading quits:serve"),
        ("--agent desk:serve --setup desk:state", "not a context manager"),
        ("--agent desk:serve --setup desk:broken_lifespan", "KeyError: 'DATABASE_URL'"),
    ],
)
def test_wrong_usage_exits_2_with_the_cause(command, flags, said):
    record(1)
    Path("broken.py").write_text("{}['URL']\n")
    Path("grouped.py").write_text("raise ExceptionGroup('tasks', [OSError('no server')])\n")
    Path("quits.py").write_text("import os\nos._exit(4)\n")

    result = command("run", *flags.split(), code=2)

    assert said in result.stderr
    assert result.stdout == ""


def test_debug_shows_the_traceback_of_a_failed_import(command, capfd):
    record(1)
    Path("broken.py").write_text("{}['URL']\n")

    command("run", "--agent", "broken:serve", "--debug", code=2)

    assert 'broken.py", line 1' in capfd.readouterr().err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--agent desk:other", "There are runs of 'desk' (1): choose with --name."),
        ("--agent desk:serve --tag feedback=bad", "meets the selection"),
    ],
)
def test_an_empty_selection_is_no_answer_and_says_why(command, flags, said):
    record(1)

    result = command("run", *flags.split(), "--json", code=3)

    assert said in result.stderr
    assert [line["runs"] for line in result.lines] == [0]


def test_recordings_that_prove_nothing_never_pass(command):
    agent(name="desk")(lambda order: "refunded 1")(1)
    agent(name="desk")(lambda order: "refunded 1")(object())
    assert flush()
    store(Script(name="desk").model("It never ends."))
    Path("idle.py").write_text("def serve(order):\n    return 'refunded 1'\n")

    lines = command("run", "--agent", "idle:serve", "--json", code=3).lines

    assert [v["verdict"] for v in of_kind("verdict", lines)] == ["unjudged"] * 3


def test_a_missing_log_or_topic_is_named(command, log_url, use_log, topic):
    use_log(log_url)
    assert ("log.db" if "log.db" in log_url else topic) in command(*RUN, code=3).stderr
    command("init")
    assert f"{topic}x" in command(*RUN, "--follow", "--topic", f"{topic}x", code=3).stderr


def test_a_log_of_a_newer_version_is_refused(command):
    record(1)
    with closing(sqlite3.connect(".replay-engine/log.db")) as connection:
        connection.execute("PRAGMA user_version = 99")

    assert "pgrade" in command(*RUN, code=3).stderr


def test_an_unreachable_broker_is_named(command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"

        assert address in command(*RUN, "--bootstrap-servers", address, code=3).stderr


def test_offsets_that_mean_nothing_are_refused(command, kafka, use_log, topic):
    use_log(f"kafka://{kafka}")
    command("init", "--partitions", 2)
    with closing(KafkaProducer(bootstrap_servers=kafka)) as producer:
        for _ in range(3):
            producer.send(topic, b"old", partition=0).get(30)
    with KafkaAdminClient(bootstrap_servers=kafka) as admin:
        admin.delete_records({TopicPartition(topic, 0): 2})

    assert "has 2 partitions" in command(*RUN, "--from-offset", 2, code=2).stderr
    assert "has expired" in command(*RUN, "--from-offset", "0:1", code=2).stderr


def test_a_compacted_topic_is_refused_before_anything_is_replayed(command, kafka, use_log, topic):
    use_log(f"kafka://{kafka}")
    compacted = {"num_partitions": 1, "configs": {"cleanup.policy": "compact"}}
    with KafkaAdminClient(bootstrap_servers=kafka) as admin:
        admin.create_topics({f"{topic}-results": compacted}, wait_for_metadata=True)

    for typed in (["init"], RUN, ["consume", "diff"]):
        assert "is compacted" in command(*typed, code=3).stderr


def test_a_foreign_record_is_reported_with_its_position_and_skipped(command, kafka, use_log, topic):
    use_log(f"kafka://{kafka}")
    command("init", "--partitions", 1)
    with closing(KafkaProducer(bootstrap_servers=kafka)) as producer:
        producer.send(topic, b'{"not": "ours"}').get(30)
    record(1)

    result = command(*RUN, "--json", code=3)

    assert result.stderr.count(f"{topic}, partition 0, offset 0") == 1
    assert (result.lines[-1]["identical"], result.lines[-1]["undecodable"]) == (1, 1)
