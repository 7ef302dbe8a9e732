import gzip
import json
from pathlib import Path

import pytest

from replay_engine.importing import records
from replay_engine.log import open_log
from replay_engine.runs.run import fold
from replay_engine.schemas.trace import Tagged
from replay_engine.settings import load_settings
from replay_engine.suites.writer import write_suite
from tests.engine.importing import samples as s

TRIALS = [{"trial": trial, "messages": s.CHAT} for trial in range(3)]
GOOD = [json.dumps(record) for record in TRIALS]

SAVED = {
    "bom": lambda rs: s.lines(rs).encode("utf-8-sig"),
    "utf-16": lambda rs: s.lines(rs).encode("utf-16"),
    "utf-16-be-unmarked": lambda rs: s.lines(rs).encode("utf-16-be"),
    "crlf-and-blank-lines": lambda rs: s.lines(rs).replace("\n", "\r\n \r\n").encode(),
    "array": lambda rs: json.dumps(rs).encode(),
    "indented-array": lambda rs: json.dumps(rs, indent=2, sort_keys=True).encode(),
    "documents": lambda rs: "\n".join(json.dumps(r, indent=1) for r in rs).encode(),
    "joined-files": lambda rs: b"".join(s.lines([r]).encode("utf-8-sig") for r in rs),
    "gzip": lambda rs: gzip.compress(s.lines(rs).encode("utf-16")),
    "reversed": lambda rs: s.lines(rs[::-1]).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_a_file_is_saved_it_adds_nothing(bring, way):
    mixed = [*TRIALS, *s.SAMPLES["otlp-a-span-a-line"], *s.SAMPLES["langsmith-patches"]]
    first, again = bring(mixed), bring(SAVED[way](mixed))
    assert (first.new, again.new, again.broken) == ([True] * 5, [False] * 5, [])
    assert again.events == first.events


def test_a_repeat_within_a_file_adds_nothing(bring, log_url, topic):
    result = bring(TRIALS + TRIALS[:1], log=log_url, topic=topic)
    assert result.new == [True, True, True, False]
    assert result.events == 3 * len(result.runs[0].events)


def test_an_interrupted_import_completes(bring, log_url, topic):
    whole = bring(TRIALS, log="whole.db")
    with open_log(load_settings(log=log_url), create=True) as log:
        log.append(topic, whole.runs[0].events + whole.runs[1].events[:3])
    second = bring(TRIALS, log=log_url, topic=topic)
    assert second.new == [False, True, True]
    assert second.events == whole.events
    assert [run.events for run in second.runs] == [run.events for run in whole.runs]


def test_a_start_with_other_contents_is_not_completed(bring):
    (run,) = bring(TRIALS[:1], log="whole.db").runs
    with open_log(load_settings(), create=True) as log:
        log.append("traces", [run.events[0].model_copy(update={"name": "other"})])
    result = bring(TRIALS[:2])
    assert len(result.runs) == 1
    assert "with other contents" in result.broken[0]


def test_a_suite_keeps_its_ids_events_and_late_tags(bring):
    (run,) = bring(TRIALS[:1], log="first.db").runs
    write_suite("suite.avro", [run])
    assert bring(Path("suite.avro")).runs[0].events == run.events

    late = Tagged(run_id=run.id, seq=-1, timestamp_us=5, tags={"feedback": "bad"})
    write_suite("suite.avro", [fold([*run.events, late])])
    tagged = bring(gzip.compress(Path("suite.avro").read_bytes()))
    assert (tagged.runs[0].tags["feedback"], tagged.events) == ("bad", len(run.events) + 1)
    assert bring(Path("suite.avro")).new == [False]


CARD, NAME = "4111111111111111", "Ada Lovelace"
REDACT = {"paths": ["holder"], "patterns": [r"\d{16}"]}
PAYMENT = [
    {
        "card": CARD,
        "messages": [
            {"role": "user", "content": f"I am {NAME}. Pay with {CARD}."},
            {
                "role": "assistant",
                "tool_calls": [{"id": "a", "name": "pay", "args": {"holder": NAME}}],
            },
            {"role": "tool", "tool_call_id": "a", "content": f"Charged {CARD}"},
            {"role": "assistant", "content": f"Done, {NAME}."},
        ],
    }
]


def stored_text(run):
    return repr([run.events, [step.request for step in run.steps if step.kind == "model"]])


@pytest.mark.parametrize("through_suite", [False, True])
def test_redaction_applies_even_to_text_before_the_field(bring, one, through_suite):
    plain = one(PAYMENT, log="plain.db")
    write_suite("suite.avro", [plain])
    source = Path("suite.avro") if through_suite else PAYMENT
    run = one(source, redact=REDACT)
    for secret in (CARD, NAME):
        assert secret in stored_text(plain)
        assert secret not in stored_text(run)
    assert (run.status, run.notes) == ("ok", plain.notes)
    assert run.steps[1].arguments["holder"] in run.steps[2].request["messages"][0]["content"]
    assert bring(source, redact=REDACT).new == [False]


def test_a_suite_with_nothing_to_redact_is_stored_as_it_is(one):
    plain = one(TRIALS[:1], log="plain.db")
    write_suite("suite.avro", [plain])
    assert one(Path("suite.avro"), redact=REDACT).events == plain.events


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (GOOD[1][:90].encode(), "not valid JSON"),
        (b'{"messages": "cut', "the line ends inside a string"),
        (b'{"messages": [', "not valid JSON"),
        (b"[INFO] started", "not valid JSON"),
        (b"{'messages': []}", "not valid JSON"),
        (b"\0" * 50, "not valid JSON"),
        (GOOD[1].replace("shipped", "exp\xe9di\xe9").encode("cp1252"), "not UTF-8"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, "more than 128 levels"),
        (b"[" * 100_000, "more than 128 levels"),
        (b'{"n": ' + b"9" * 5000 + b"}", "too many digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_line_is_named_and_the_rest_imported(bring, line, reason):
    result = bring(b"\r\n".join([GOOD[0].encode(), b"", line, GOOD[2].encode()]))
    assert [run.tags["trial"] for run in result.runs] == ["0", "2"]
    (message,) = result.broken
    assert message.startswith("file0, line 3: ")
    assert reason in message


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("trial", [0, 1, 2])
def test_a_broken_element_of_an_array_costs_only_itself(bring, indent, trial):
    text = json.dumps(TRIALS, indent=indent).replace(f'"trial": {trial}', '"trial": oops')
    result = bring(text.encode())
    assert [int(run.tags["trial"]) for run in result.runs] == sorted({0, 1, 2} - {trial})
    (message,) = result.broken
    assert f"line {text[: text.index('oops')].count(chr(10)) + 1}" in message


def test_a_file_that_is_cut_short_gives_what_it_has(bring):
    result = bring(f"[\n{GOOD[0]},\n{GOOD[1]},\n".encode())
    assert (len(result.runs), result.broken) == (
        2,
        ["file0, line 4: the file ends inside an array."],
    )

    result = bring(gzip.compress(s.lines(TRIALS).encode())[:-8])
    assert (len(result.runs), len(result.broken)) == (3, 1)
    assert "cut short" in result.broken[0]


def test_a_record_past_the_size_limit_is_refused(bring, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD", 2**20)
    result = bring([TRIALS[0], {"messages": "x" * 2**22}, TRIALS[2]])
    assert len(result.runs) == 2
    assert result.broken == ["file0, line 2: it is larger than the limit of 1 MiB."]


def test_records_survive_the_edges_of_the_read_buffer(bring):
    padded = [{**record, "pad": ["é" * 199_999, 1e-7] * 2} for record in TRIALS]
    result = bring(s.lines(padded).encode("utf-16") + "oops".encode("utf-16-le"))
    assert len(result.runs) == 3
    assert [message[:13] for message in result.broken] == ["file0, line 4"]


def test_a_file_that_is_no_json_is_given_up_early(bring):
    result = bring(b"role,content\n" * 100_000)
    assert len(result.broken) == 101
    assert "nothing up to here is JSON" in result.broken[-1]


def test_an_unreadable_file_does_not_stop_the_others(bring):
    result = bring(Path("absent.json"), b"", b"PK\x03\x04", TRIALS[:1])
    assert len(result.runs) == 1
    assert result.broken == [
        "Cannot read absent.json: No such file or directory.",
        "file1 holds no records.",
        "file2 is a zip archive. Unpack it first; only gzip is read.",
    ]
