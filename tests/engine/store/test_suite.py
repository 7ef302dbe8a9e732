import io
from pathlib import Path

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.errors import InputError
from replay_engine.schemas import codec
from replay_engine.store.suite import SYNC, VERSION_KEY, read_suite
from replay_engine.suites.writer import write_suite
from tests.support.scripted_runs import Script, healthy

RUNS = [healthy().run, healthy("refund").run, Script().model("Hi").run]


@pytest.fixture
def suite():
    write_suite("suite.avro", RUNS)
    return Path("suite.avro")


def foreign(records, schema=codec.TRACE.parsed, **options):
    stream = io.BytesIO()
    fastavro.writer(stream, schema, records, **options)
    Path("foreign.avro").write_bytes(stream.getvalue())
    return "foreign.avro"


def events(runs):
    return [run.events for run in runs]


def test_runs_come_back_whole(suite):
    assert events(read_suite(suite)) == events(RUNS)
    assert events(read_suite(io.BytesIO(suite.read_bytes()))) == events(RUNS)


def test_a_run_larger_than_a_block_comes_back_whole():
    run = Script().tool("a", result="x" * (2 << 20)).tool("b").end().run
    write_suite("big.avro", [run, RUNS[0]])
    assert events(read_suite("big.avro")) == events([RUNS[0], run])


def test_a_container_from_another_tool_may_be_deflated_and_interleaved():
    mixed = sorted((e for run in RUNS for e in run.events), key=lambda event: event.seq)
    path = foreign(map(codec.to_record, mixed), codec="deflate")
    assert events(read_suite(path)) == events(RUNS)


@given(st.data())
def test_a_torn_suite_yields_no_run_at_all(suite, data):
    whole = suite.read_bytes()
    between_blocks = [at + 16 for at in range(len(whole) - 16) if whole.startswith(SYNC, at)]
    size = data.draw(st.integers(0, len(whole) - 1) | st.sampled_from(between_blocks))
    with pytest.raises(InputError, match=r"damaged|not a suite"):
        next(read_suite(io.BytesIO(whole[:size])))


@given(st.data())
def test_a_changed_byte_is_refused_unless_it_changes_no_run(suite, data):
    changed = bytearray(suite.read_bytes())
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        runs = list(read_suite(io.BytesIO(changed)))
    except InputError:
        return
    assert events(runs) == events(RUNS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b'{"messages": []}', "no Avro container.*replay-engine import"),
        (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_is_no_container_is_named(content, message):
    Path("other").write_bytes(content)
    with pytest.raises(InputError, match=message):
        next(read_suite("other"))


def test_other_schemas_versions_and_codecs_are_named():
    def record(name):
        return {"type": "record", "name": name, "fields": [{"name": "a", "type": "int"}]}

    for make, message in [
        (lambda: foreign([], record("Weather")), "container of 'Weather' records"),
        (lambda: foreign([], record("replay_engine.TraceEvent")), "newer replay-engine"),
        (lambda: foreign([], metadata={VERSION_KEY: "2"}), "newer replay-engine"),
        (lambda: foreign([], codec="bzip2"), "compressed with 'bzip2'"),
        (lambda: "absent.avro", "There is no suite absent.avro"),
        (lambda: ".", "Cannot read the suite"),
    ]:
        with pytest.raises(InputError, match=message):
            next(read_suite(make()))


def test_a_block_that_inflates_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("replay_engine.store.suite.MAX_BLOCK_BYTES", 1 << 20)
    run = Script().tool("a", result="x" * (2 << 20)).run
    with pytest.raises(InputError, match="inflates to more than 1 MiB"):
        list(read_suite(foreign(map(codec.to_record, run.events), codec="deflate")))
