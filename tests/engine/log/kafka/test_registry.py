import dataclasses
from base64 import b64encode
from contextlib import closing

import pytest
import urllib3
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from replay_engine.errors import LogError
from replay_engine.log import open_log, open_outbox, ship, spool_status
from replay_engine.log.kafka.registry import Registry
from replay_engine.schemas import codec
from tests.golden.events import RESULTS, TRACES
from tests.kafka.jars import UnavailableError
from tests.kafka.servers import free_port
from tests.support.logs import big_event, collect, events_of, raw_records, short_run
from tests.support.needs import missing
from tests.support.wait import eventually

pytestmark = pytest.mark.xdist_group("registry")


@pytest.fixture(scope="module")
def registry(servers, tmp_path_factory):
    try:
        server = servers.Registry(tmp_path_factory.mktemp("registry"))
    except UnavailableError as error:
        missing(str(error))
    with server:
        yield server.url


@pytest.fixture
def framed(settings, registry):
    with open_log(dataclasses.replace(settings, schema_registry=registry)) as log:
        yield log


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry}) as client:
        yield client


@pytest.mark.parametrize("events", [TRACES, RESULTS], ids=["traces", "results"])
def test_confluents_own_deserializer_reads_every_kind(framed, client, kafka, topic, events):
    framed.append(topic, events)
    deserialize = AvroDeserializer(client)
    context = SerializationContext(topic, MessageField.VALUE)
    read = [deserialize(record.value, context) for record in raw_records(kafka, topic, len(events))]
    assert read == [codec.to_record(event) for event in events]


def test_both_framings_mix_in_a_topic_and_a_reader_needs_no_registry(framed, log, topic):
    run = short_run()
    run[2] = big_event(run[2], bytes(1 << 20))
    log.append(topic, run[:2])
    framed.append(topic, run[2:])
    assert events_of(log.read(topic)) == events_of(framed.read(topic)) == run


def test_the_registry_decides_about_records_that_others_wrote(framed, client, stranger, topic):
    framed.append(topic, (run := short_run())[:1])
    ours = client.get_latest_version(f"{topic}-value").schema_id
    other = '{"type": "record", "name": "Click", "fields": [{"name": "x", "type": "int"}]}'
    theirs = client.register_schema(f"{topic}-clicks", Schema(other, "AVRO"))
    for schema_id in (ours, theirs, 99999):
        stranger(topic, codec.to_confluent(codec.encode(run[1]), schema_id))
    *entries, foreign, unknown = framed.read(topic)
    assert events_of(entries) == run[:2]
    assert f"id {theirs} in the registry" in foreign.reason
    assert "id 99999 in the registry" in unknown.reason


def test_an_outage_of_the_registry_makes_no_record_bad_and_skips_none(settings, stranger, topic):
    down = dataclasses.replace(settings, schema_registry=f"http://127.0.0.1:{free_port()}")
    with open_log(down) as log:
        log.create(topic)
        stranger(topic, codec.to_confluent(codec.encode(TRACES[0]), 1))
        with closing(log.subscribe(topic, {}, None)) as subscription:
            for _ in range(2):
                with pytest.raises(LogError, match="Cannot reach the schema registry"):
                    collect(subscription, 1)


@pytest.mark.parametrize(
    ("typed", "meant"), [("a/b#c?", "a/b#c?"), ("a[b]c", "a[b]c"), ("a%2F@:€", "a/@:€")]
)
def test_any_password_in_the_url_is_sent_and_never_quoted(typed, meant, monkeypatch):
    asked = []

    def request(_, method, url, body, headers):
        asked.append((url, headers["Authorization"]))
        return urllib3.HTTPResponse(b'{"id": 7}', status=200)

    monkeypatch.setattr(urllib3.PoolManager, "request", request)
    assert Registry(f"http://ada:{typed}@127.0.0.1:1", None).id_of("t", codec.TRACE) == 7
    login = b64encode(f"ada:{meant}".encode()).decode()
    assert asked == [("http://127.0.0.1:1/subjects/t-value/versions", f"Basic {login}")]


def test_events_wait_in_the_spool_while_the_registry_is_down(settings, registry, kafka, topic):
    down = dataclasses.replace(
        settings, schema_registry=f"http://ada:hunter2@127.0.0.1:{free_port()}"
    )
    with closing(open_outbox(down)) as outbox:
        outbox.put(topic, short_run())
        eventually(lambda: spool_status(down).backlogs[0].error)
    status = spool_status(down)
    assert "schema registry" in status.backlogs[0].error
    with open(status.path, "rb") as spool:
        assert b"hunter2" not in spool.read()
    assert ship(dataclasses.replace(settings, schema_registry=registry), 60).events == 0
    assert {record.value[0] for record in raw_records(kafka, topic, 4)} == {0}
