"""What is particular to Kafka."""

import io
import json
import random
from contextlib import closing
from importlib.resources import files

import fastavro
import pytest
from kafka import KafkaProducer, TopicPartition

from replay_engine.log.protocol import UnusableTopicError
from tests.golden.events import RESULTS, TRACES
from tests.support.logs import (
    big_event,
    collect,
    events_of,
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


def test_a_rejected_event_is_named_and_the_log_carries_on(log, make_topic, topic):
    make_topic({"max.message.bytes": "5000"})
    run = short_run()
    with pytest.raises(UnusableTopicError, match="MessageSizeTooLarge"):
        log.append(topic, [big_event(run[2], random.randbytes(9000))])
    log.append(topic, run)
    assert events_of(log.read(topic)) == run


def test_a_read_passes_transaction_markers_and_aborted_records(log, kafka, topic):
    log.append(topic, run := short_run())
    with KafkaProducer(bootstrap_servers=kafka, transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topic, b"aborted").get(30)
        producer.abort_transaction()
    eventually(lambda: log.spans(topic) == {0: range(6)})
    assert events_of(log.read(topic)) == run
