"""Chunks, in the orders that other writers and retries can give them."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_engine.log.kafka import records
from replay_engine.log.kafka.records import (
    CHUNK_BYTES,
    MAX_CHUNKS,
    KafkaRecord,
    RecordDecoder,
    to_records,
)
from replay_engine.schemas import codec
from tests.golden.events import CHUNK, RESULTS
from tests.support.logs import big_event, events_of, short_run

SMALL = short_run()[0]
LARGE = [big_event(short_run()[2], bytes([n]) * (2 * CHUNK_BYTES + 1)) for n in range(3)]


def records_of(event):
    return to_records("traces", event.run_id, codec.encode(event), None)


def feed(decoder, sent, start=0, time_ms=0):
    return [
        entry
        for offset, record in enumerate(sent, start)
        for entry in decoder.feed(
            SimpleNamespace(**record._asdict(), offset=offset, timestamp=time_ms)
        )
    ]


@pytest.fixture
def decoder():
    return RecordDecoder("traces", 0, None)


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=3, max_size=3), st.randoms())
def test_interleaved_and_repeated_chunks_give_each_event_once(tries, chance):
    writers = []
    for event, lengths in zip(LARGE, tries, strict=True):
        chunks = records_of(event)
        writers.append(
            [chunk for n in chance.sample([*lengths, 3], len(lengths) + 1) for chunk in chunks[:n]]
        )
    sent = []
    while writers := [writer for writer in writers if writer]:
        sent.append(chance.choice(writers).pop(0))
    decoder = RecordDecoder("traces", 0, None)
    entries = feed(decoder, sent)
    assert (sorted(events_of(entries), key=lambda event: event.body) == LARGE) is True
    keys = [record.key.decode() for record in sent]
    assert all(entry.offset == keys.index(entry.event.run_id) for entry in entries)
    assert decoder.unfinished is None


def test_chunks_whose_first_came_before_the_start_are_passed_over(decoder):
    assert events_of(feed(decoder, records_of(LARGE[0])[1:] + records_of(SMALL))) == [SMALL]


def test_an_event_whose_writer_has_gone_is_given_up_in_log_time_and_may_come_again(decoder):
    assert feed(decoder, records_of(LARGE[0])[:2], start=5) == []
    assert decoder.unfinished == 5
    [entry] = feed(decoder, records_of(SMALL), start=7, time_ms=3_600_000)
    assert (entry.event, decoder.unfinished) == (SMALL, None)
    [entry] = feed(decoder, records_of(LARGE[0]), start=8, time_ms=3_600_000)
    assert (entry.offset, entry.event == LARGE[0]) == (8, True)


def test_unfinished_events_take_bounded_memory(decoder, monkeypatch):
    monkeypatch.setattr(records, "_MAX_PENDING_BYTES", CHUNK_BYTES)
    [bad] = feed(decoder, [records_of(event)[0] for event in LARGE])
    assert (bad.offset, decoder.unfinished) == (0, 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"chunk_count": MAX_CHUNKS + 1}, "at most 256"),
        ({"chunk_index": -1}, "chunk -1 of 3"),
        ({"body": bytes(CHUNK_BYTES + 1)}, "more than 512 KiB"),
        ({"chunk_index": 0, "chunk_count": 1}, "not a replay-engine event"),
        ({"chunk_index": 0, "chunk_count": 1, "body": codec.encode(CHUNK)}, "another chunk"),
    ],
)
def test_a_chunk_past_the_limits_is_refused_at_once(decoder, change, reason):
    [bad] = feed(decoder, [KafkaRecord(b"key", codec.encode(CHUNK.model_copy(update=change)), [])])
    assert reason in bad.reason


def test_a_record_that_unpacks_past_the_limit_is_not_kept(decoder):
    [bad] = feed(decoder, [KafkaRecord(b"key", bytes(MAX_CHUNKS * CHUNK_BYTES + 1), [])])
    assert (bad.reason, bad.value) == ("it unpacks to more than 128 MiB", None)


def test_chunks_of_an_unwanted_kind_are_not_kept():
    decoder = RecordDecoder("traces", 0, None, kinds={"run_started"})
    assert events_of(feed(decoder, records_of(LARGE[0])[:2] + records_of(SMALL))) == [SMALL]
    assert decoder.unfinished is None


def test_a_result_event_stands_alone():
    assert len(records_of(RESULTS[1].model_copy(update={"samples": "x" * 2 * CHUNK_BYTES}))) == 1
