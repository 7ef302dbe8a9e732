"""A subscriber that was written for format 1 can read all that today's code writes to Kafka.

`read` is that subscriber. It follows `docs/event-format.md`, and uses fastavro, kafka-python and
the two v1 schemas, whose checksums `test_golden.py` checks.
"""

import io
import json
import random
import shutil
from pathlib import Path

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form
from kafka import KafkaConsumer, TopicPartition

from tests.compatibility import shop
from tests.compatibility.commands import PATIENCE_S, cli, python, wait_for

SCHEMAS = Path(__file__).parents[2] / "schemas"
TRACE, RESULT = (json.loads((SCHEMAS / f"{n}.v1.avsc").read_text()) for n in ("trace", "result"))
MARKERS = {
    schema["name"]: bytes.fromhex(
        "c301" + fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    )
    for schema in (TRACE, RESULT)
}
"""How a value begins in Avro's single-object encoding."""


def decode(value, schema):
    marker = MARKERS[schema["name"]]
    assert value.startswith(marker)
    stream = io.BytesIO(value[len(marker) :])
    event = fastavro.schemaless_reader(stream, schema)
    assert stream.read() == b""
    return event


def read(broker, topic, schema, header):
    """The topic's events. Chunks are followed by the event that they make up."""
    consumer = KafkaConsumer(bootstrap_servers=broker)
    records, partition = [], TopicPartition(topic, 0)
    try:
        consumer.assign([partition])
        consumer.seek_to_beginning()
        end = consumer.end_offsets([partition])[partition]

        def at_end():
            records.extend(consumer.poll(100).get(partition, ()))
            return consumer.position(partition) >= end

        wait_for(at_end)
    finally:
        consumer.close()

    events, chunks = [], {}
    for record in records:
        assert ("replay-engine-format", header) in record.headers
        events.append(event := decode(record.value, schema))
        assert record.key.decode() == (event["run_id"] or event["replay_id"])
        if event["kind"] == "chunk":
            parts = chunks.setdefault((event["run_id"], event["seq"]), {})
            parts[event["chunk_index"]] = event["body"]
            if len(parts) == event["chunk_count"]:
                events.append(decode(b"".join(parts[n] for n in sorted(parts)), schema))
    return events


def kinds(schema):
    [field] = (field for field in schema["fields"] if field["name"] == "kind")
    return set(field["type"]["symbols"]) - {"unknown"}


def test_the_v1_schemas_decode_all_three_topics(kafka, topic, model_server, monkeypatch):
    topics = {"TOPIC": topic, "REPLAY_TOPIC": f"{topic}-r", "RESULTS_TOPIC": f"{topic}-s"}
    for name, value in {"LOG": f"kafka://{kafka}", **topics}.items():
        monkeypatch.setenv(f"REPLAY_ENGINE_{name}", value)
    model_server.script = shop.model
    shutil.copy(shop.__file__, "shop.py")
    large = random.Random(0).randbytes(600_000).hex() + " Refund 10"
    Path("large.txt").write_text(large)
    Path("chat.json").write_text('[{"role": "user", "content": "Hello"}, {"role": "assistant"}]')

    assert cli("init", "--partitions", 1).code == 0
    recording = "import shop; shop.record('Refund 1', 'Refund -1', open('large.txt').read())"
    assert python("-c", recording).code == 0
    assert cli("ship", "--timeout", PATIENCE_S).code == 0
    ids = [entry["id"] for entry in cli("list", "--json").lines]
    assert cli("tag", ids[0], "feedback=bad").code == 0
    assert cli("import", "chat.json").code == 0
    printed = []
    for flags in (
        "shop:faulty --name support",
        "shop:support --limit 1 --mode stepwise --repeat 2",
    ):
        printed += cli("run", "--agent", *flags.split(), "--json").lines

    traces = read(kafka, topic, TRACE, b"trace.v1")
    replays = read(kafka, f"{topic}-r", TRACE, b"trace.v1")
    results = read(kafka, f"{topic}-s", RESULT, b"result.v1")

    assert {event["kind"] for event in traces} == kinds(TRACE) - {"sample"}
    assert {event["kind"] for event in replays} == kinds(TRACE) - {"tags"}
    assert {event["kind"] for event in results} == kinds(RESULT)
    for events in (traces, replays):
        inputs = [json.loads(e["payload"]) for e in events if e["kind"] == "run_started"]
        assert large in [given.get("question") for given in inputs]
    assert results == [{key: line[key] for key in results[0]} for line in printed]
