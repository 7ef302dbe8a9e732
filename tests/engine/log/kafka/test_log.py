"""What is particular to Kafka."""

import dataclasses
import io
import json
import random
import socket
import socketserver
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.resources import files

import fastavro
import pytest
from kafka import KafkaProducer, TopicPartition
from kafka import codec as compression
from kafka.errors import KafkaTimeoutError

from replay_engine.clock import new_id, now_us
from replay_engine.errors import LogError, UnknownTopicError
from replay_engine.log import open_log
from replay_engine.log.destination import Destination
from replay_engine.log.kafka import clients, lookup
from replay_engine.log.kafka.fetcher import Fetcher
from replay_engine.log.kafka.probe import require_broker
from replay_engine.log.kafka.records import to_records
from replay_engine.log.protocol import UnusableTopicError
from replay_engine.schemas import codec
from replay_engine.settings import Settings
from tests.golden.events import RESULTS, TRACES
from tests.kafka.servers import free_port
from tests.support.logs import (
    big_event,
    collect,
    events_of,
    late_tag,
    raw_records,
    short_run,
)
from tests.support.wait import eventually


@pytest.mark.parametrize(("name", "events"), [("trace", TRACES), ("result", RESULTS)])
def test_a_plain_consumer_needs_only_the_avsc_file(log, kafka, topic, name, events):
    log.append(topic, events)
    schema = json.loads((files("replay_engine.schemas") / f"{name}.v1.avsc").read_text())
    for record, event in zip(raw_records(kafka, topic, len(events)), events, strict=True):
        assert record.value[:2] == b"\xc3\x01"
        read = fastavro.schemaless_reader(io.BytesIO(record.value[10:]), schema)
        assert (read["kind"], read["timestamp_us"]) == (event.kind, event.timestamp_us)
        assert record.key.decode() == (read["run_id"] or read["replay_id"])


def test_foreign_and_newer_records_are_told_apart_and_can_be_set_aside(log, kafka, stranger, topic):
    run = short_run()
    log.append(topic, run[:1])
    unknown = b"\xc3\x01" + bytes(20)
    stranger(topic, b'{"hello": 1}', key=b"k")
    stranger(topic, None, key=b"tombstone")
    stranger(topic, unknown)
    stranger(topic, unknown, headers=[("replay-engine-format", b"trace.v2")])
    stranger(topic, b"\0\0\0\0\x07abc")
    log.append(topic, run[1:2])
    first, *bad, last = log.read(topic)
    assert events_of([first, last]) == run[:2]
    reasons = [
        "not a replay-engine",
        "empty",
        "another program",
        "newer replay-engine wrote",
        "id 7",
    ]
    for offset, (record, reason) in enumerate(zip(bad, reasons, strict=True), 1):
        assert record.offset == offset
        assert reason in record.reason

    log.set_aside(f"{topic}.dead", bad[0])
    [letter] = raw_records(kafka, f"{topic}.dead", 1)
    assert (letter.key, letter.value) == (b"k", b'{"hello": 1}')
    assert dict(letter.headers) == {
        "replay-engine-reason": bad[0].reason.encode(),
        "replay-engine-topic": topic.encode(),
        "replay-engine-partition": b"0",
        "replay-engine-offset": b"1",
    }


def test_a_compacted_topic_is_refused(log, make_topic, topic):
    make_topic({"cleanup.policy": "compact,delete"})
    assert log.describe(topic).compacted
    with pytest.raises(UnusableTopicError, match=r"compacted.*cleanup\.policy"):
        log.append(topic, short_run())
    assert log.spans(topic) == {0: range(0)}


def test_finite_retention_draws_one_warning(log, make_topic, topic, caplog):
    make_topic({"retention.ms": "60000000"})
    log.append(topic, short_run())
    log.append(topic, short_run())
    assert log.describe(topic).retention_ms == 60_000_000
    assert caplog.text.count("finite retention") == 1


def test_an_expired_offset_is_named(log, admin, topic):
    log.append(topic, run := short_run())
    with closing(log.subscribe(topic, {0: 1}, topic)) as member:
        collect(member, 3)
    reading = log.read(topic)
    admin.delete_records({TopicPartition(topic, 0): 2})
    assert events_of(log.read(topic)) == run[2:]
    for read in (
        lambda: log.read(topic, {0: range(1, 4)}),
        lambda: log.subscribe(topic, {0: 1}, None),
    ):
        with pytest.raises(
            UnusableTopicError, match=r"Offset 1 .* has expired: the oldest that is left is 2"
        ):
            read()
    with pytest.raises(UnusableTopicError, match=r"Offset 0 .* has expired"):
        list(reading)
    with (
        closing(log.subscribe(topic, {}, topic)) as member,
        pytest.raises(UnusableTopicError, match=r"Offset 1 .* has expired.*new --group"),
    ):
        collect(member, 1)


def test_a_start_that_has_expired_is_not_committed_for_the_group(log, admin, topic):
    log.append(topic, run := short_run())
    admin.delete_records({TopicPartition(topic, 0): 2})
    with (
        closing(log.subscribe(topic, {0: 0}, topic)) as member,
        pytest.raises(UnusableTopicError, match="expired"),
    ):
        collect(member, 1)
    with closing(log.subscribe(topic, {}, topic)) as member:
        assert events_of(collect(member, 2)) == run[2:]


def test_a_rejected_event_is_named_and_the_log_carries_on(log, make_topic, topic):
    make_topic({"max.message.bytes": "5000"})
    run = short_run()
    with pytest.raises(UnusableTopicError, match="MessageSizeTooLarge"):
        log.append(topic, [big_event(run[2], random.randbytes(9000))])
    log.append(topic, run)
    assert events_of(log.read(topic)) == run


def test_a_batch_that_cannot_be_unpacked_is_named_each_time_and_never_skipped(
    log, make_topic, topic, monkeypatch
):
    make_topic({"compression.type": "gzip"})
    log.append(topic, run := short_run())
    with closing(log.subscribe(topic, {}, None)) as subscription:
        with monkeypatch.context() as patch:
            patch.setattr(compression, "has_gzip", lambda: False)
            for _ in range(2):
                with pytest.raises(UnusableTopicError, match="cannot decompress"):
                    collect(subscription, 4)
        assert events_of(collect(subscription, 4)) == run


def test_a_read_passes_transaction_markers_and_aborted_records(log, kafka, topic):
    log.append(topic, run := short_run())
    with KafkaProducer(bootstrap_servers=kafka, transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, b"aborted").get(30)
        producer.abort_transaction()
    eventually(lambda: log.spans(topic) == {0: range(6)})
    assert events_of(log.read(topic)) == run


@pytest.fixture
def fetched(monkeypatch):
    """Every record that the log fetches."""
    seen, records = [], Fetcher.records

    def spy(*arguments):
        with closing(records(*arguments)) as stream:
            for record in stream:
                seen.append(record)
                yield record

    monkeypatch.setattr(Fetcher, "records", spy)
    return seen


def test_a_run_and_its_late_tag_are_found_without_a_scan(log, topic, fetched, monkeypatch):
    monkeypatch.setattr(lookup, "_SKEWS_US", (0,))
    monkeypatch.setattr(lookup, "_STRAGGLERS_MS", 0)
    log.create(topic, 2)
    for _ in range(2):
        log.append(topic, [event for _ in range(200) for event in short_run()])
        log.append(topic, run := short_run(new_id(now_us() + 1000)))
    log.append(topic, [event for _ in range(200) for event in short_run()])
    log.append(topic, [tag := late_tag(run, liked="no")])
    assert events_of(log.find(topic, run[0].run_id)) == [*run, tag]
    assert events_of(log.read(topic, kinds={"tags"})) == [tag]
    assert len(fetched) < 20


def test_without_a_tag_index_the_topic_itself_gives_the_tags(log, make_topic, topic):
    make_topic({})
    log.append(topic, [*(run := short_run()), *short_run(), tag := late_tag(run, liked="no")])
    assert events_of(log.find(topic, run[0].run_id)) == [*run, tag]
    assert events_of(log.read(topic, kinds={"tags"})) == [tag]


def test_runs_are_still_found_after_partitions_are_added(log, admin, topic):
    runs = [short_run() for _ in range(4)]
    log.append(topic, [event for run in runs for event in run])
    admin.create_partitions({topic: 5})
    eventually(lambda: len(log.spans(topic)) == 5)
    assert [events_of(log.find(topic, run[0].run_id)) for run in runs] == runs


def test_a_follower_with_no_group_reads_partitions_that_are_added(settings, admin, topic, tmp_path):
    (config := tmp_path / "k.properties").write_text("metadata.max.age.ms=200")
    with open_log(dataclasses.replace(settings, kafka_config=str(config))) as log:
        log.create(topic, 1)
        with closing(log.subscribe(topic, {}, None)) as follower:
            admin.create_partitions({topic: 4})
            eventually(lambda: follower.poll(0.1) == [] and len(follower.assigned()) == 4)
            log.append(topic, [short_run()[0] for _ in range(40)])
            assert len({entry.partition for entry in collect(follower, 40)}) > 1


def test_no_client_has_the_broker_create_a_topic_with_its_default_retention(log, admin, topic):
    with closing(log._clients.consumer()) as consumer:
        consumer.assign([at := TopicPartition(topic, 0)])
        with pytest.raises(KafkaTimeoutError):
            consumer.end_offsets([at], timeout_ms=500)
    assert topic not in admin.list_topics()


def test_a_commit_never_passes_an_event_whose_chunks_are_still_coming(log, stranger, topic):
    large = big_event(short_run()[2], bytes(600_000))
    first, second = to_records(topic, large.run_id, codec.encode(large), None)
    log.create(topic)
    stranger(topic, first.value, key=first.key)
    log.append(topic, run := short_run())
    with closing(log.subscribe(topic, {}, topic)) as member:
        assert events_of(collect(member, 4)) == run
        member.commit({0: 5})
    stranger(topic, second.value, key=second.key)
    with closing(log.subscribe(topic, {}, topic)) as member:
        assert events_of(collect(member, 5)) == [*run, large]


def test_a_topic_that_is_deleted_under_a_subscriber_is_not_called_an_outage(log, admin, topic):
    log.append(topic, short_run())
    with closing(log.subscribe(topic, {}, None)) as following:
        collect(following, 4)
        admin.delete_topics([topic])
        eventually(
            lambda: following.poll(0.1) == [] and not following._consumer.known_partitions(topic)
        )
        following._patience = 0.5
        with pytest.raises(UnknownTopicError, match="no longer at"):
            following.lag()


def test_a_rebalance_takes_away_only_what_moves(log, topic):
    log.create(topic, 2)
    log.append(topic, events := [event for _ in range(20) for event in short_run()])
    with closing(log.subscribe(topic, {}, topic)) as first:
        collect(first, len(events))
        with closing(log.subscribe(topic, {}, topic)) as second:
            again = []

            def settled():
                assert first.poll(0) == []
                again.extend(second.poll(0))
                return (
                    len(first.assigned()) == 1
                    and second.lag().keys()
                    and not any(second.lag().values())
                )

            eventually(settled)
            [moved] = second.assigned()
            assert first.revoked() == {moved}
            assert [entry.offset for entry in again] == list(log.spans(topic)[moved])


def test_a_client_leaves_no_thread_behind_and_the_agents_random_numbers_alone(settings, topic):
    before = set(threading.enumerate())
    state = random.getstate()
    with open_log(settings) as log:
        log.append(topic, short_run())
        next(log.read(topic))
        assert {t.name for t in set(threading.enumerate()) - before} == {"replay-engine-kafka"}
    assert random.getstate() == state
    eventually(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    ("listening", "answer", "cause"),
    [
        (False, None, "connection refused"),
        (True, None, "no answer"),
        (True, b"HTTP/1.1 400 Bad Request\r\n\r\n", "no Kafka broker"),
    ],
)
def test_a_broker_that_cannot_be_reached_is_named_with_the_cause(
    listening, answer, cause, monkeypatch
):
    monkeypatch.setattr(clients, "_REACH_S", 0.3)
    with ExitStack() as stack:
        if answer:
            port = stack.enter_context(answering(lambda _: answer))
        else:
            monkeypatch.setattr(clients, "_SLOW_S", 0.3)
            server = stack.enter_context(socket.socket())
            server.bind(("127.0.0.1", port := free_port()))
            if listening:
                server.listen()
        with pytest.raises(LogError, match=f"Cannot reach Kafka at 127.0.0.1:{port}: .*{cause}"):
            open_log(Settings(log=f"kafka://127.0.0.1:{port}")).spans("traces")


def test_a_broker_that_accepts_the_connection_is_given_longer_to_answer():
    def slowly(request):
        time.sleep(1.2)
        return bytes(4) + request[8:12]

    with answering(slowly) as port:
        destination = Destination(f"kafka://127.0.0.1:{port}")
        require_broker(destination, None, patience=0.1, slow_patience=90)


@contextmanager
def answering(reply):
    """Yields the port of a server that answers each connection with `reply(request)`."""

    def handle(connection, *_):
        with suppress(OSError):
            connection.sendall(reply(connection.recv(100)))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
