import random
import threading
from contextlib import closing

import pytest
from kafka import TopicPartition
from kafka import codec as compression
from kafka.errors import KafkaTimeoutError

from replay_engine.log import open_log
from replay_engine.log.protocol import UnusableTopicError
from tests.support.logs import (
    collect,
    events_of,
    short_run,
)
from tests.support.wait import eventually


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


def test_no_client_has_the_broker_create_a_topic_with_its_default_retention(log, admin, topic):
    with closing(log._clients.consumer()) as consumer:
        consumer.assign([at := TopicPartition(topic, 0)])
        with pytest.raises(KafkaTimeoutError):
            consumer.end_offsets([at], timeout_ms=500)
    assert topic not in admin.list_topics()


def test_a_client_leaves_no_thread_behind_and_the_agents_random_numbers_alone(settings, topic):
    before = set(threading.enumerate())
    state = random.getstate()
    with open_log(settings) as log:
        log.append(topic, short_run())
        next(log.read(topic))
        assert {t.name for t in set(threading.enumerate()) - before} == {"replay-engine-kafka"}
    assert random.getstate() == state
    eventually(lambda: set(threading.enumerate()) <= before)
