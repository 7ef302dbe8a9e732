import io
import json
from unittest.mock import patch

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.schemas import codec, decoding
from replay_engine.schemas.decoding import RecordReader, TrailingBytesError
from tests.golden.events import RESULTS, TRACES

SAMPLES = {codec.TRACE: TRACES, codec.RESULT: RESULTS}
STARTED = codec.to_record(TRACES[0])


def written(record, schema=codec.TRACE):
    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema.parsed, record)
    return data.getvalue()


def fresh_reader(schema=codec.TRACE):
    """Gives every field of the schema, as plain fastavro does."""
    read = RecordReader(json.loads(schema.text), 0)

    def read_whole(data):
        record = read(data)
        return {name: record.get(name, default) for name, default in schema.defaults.items()}

    return read_whole


def passes(read, data):
    """How often fastavro is called for one record."""
    with patch.object(decoding, "schemaless_reader", wraps=fastavro.schemaless_reader) as spy:
        read(data)
    return spy.call_count


@given(st.sampled_from(codec.SCHEMAS), st.randoms(use_true_random=True))
def test_whatever_it_has_read_before_the_reader_agrees_with_plain_fastavro(schema, dice):
    read = fresh_reader(schema)
    for _ in range(12):
        records = [codec.to_record(event) for event in dice.choices(SAMPLES[schema], k=2)]
        record = {name: records[dice.random() < 0.1][name] for name in schema.defaults}
        data = written(record, schema)
        assert read(data) == read(data) == record


@given(st.sampled_from(TRACES), st.integers(0), st.binary(max_size=3))
def test_damage_reads_the_same_with_a_guess_as_without(event, at, noise):
    def outcome(read, data):
        try:
            return read(data)
        except Exception as error:
            return type(error)

    record = codec.to_record(event)
    data, taught = written(record), fresh_reader()
    taught(data)
    taught(written(record | {"seq": 99, "name": "other", "payload": "other"}))
    at %= len(data)
    damaged = data[:at] + noise + data[at + 1 :]
    assert outcome(taught, damaged) == outcome(fresh_reader(), damaged)


@pytest.mark.parametrize(
    "changes",
    [
        [{"seq": 1}, {"seq": 2}],
        [{"commit": "a"}, {"commit": None}, {"commit": "b"}],
        [{"payload": "x" * 10_000}],
        [{"tags": {"a": "1", "b": "2"}}, {"tags": {"b": "2", "a": "1"}}],
    ],
    ids=["a value", "a null", "too long to keep", "another order"],
)
def test_what_it_has_met_once_it_reads_in_one_pass(changes):
    read = fresh_reader()
    values = [written(STARTED | change) for change in changes]
    assert passes(read, values[0]) > 1
    for data in values:
        read(data)
    assert [passes(read, data) for data in values] == [1] * len(values)


def test_another_writers_way_to_encode_a_map_is_learned_too():
    usual = written(STARTED | {"tags": {"k": "v"}})
    # A negative count, followed by the size of the block in bytes.
    sized = usual.replace(b"\x02\x02k\x02v", b"\x01\x08\x02k\x02v")
    read = fresh_reader()
    assert sized != usual
    assert read(sized) == read(usual)
    assert passes(read, sized) == 1


def test_bytes_after_a_record_that_fits_the_guess_are_refused():
    read, data = fresh_reader(), written(STARTED)
    read(data)
    with pytest.raises(TrailingBytesError):
        read(data + b"\0")
