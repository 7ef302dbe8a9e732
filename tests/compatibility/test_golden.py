"""What a release stored opens whole and gets the same verdicts. If this fails, fix the code.

Each test repeats commands of the release on a copy of its data, and compares the output. New keys
are allowed. So are other words in the sentences that are composed anew for each command.
"""

import gzip
import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest

from replay_engine import diff_runs, list_runs, load_run
from tests.compatibility import golden
from tests.compatibility.commands import cli, closed_port
from tests.compatibility.describe import USER_DATA

RECOMPUTED = {"changes", "detail", "missed", "notes", "timestamp_us"}
"""The fields of a result that may differ when the same two runs are compared again."""
OF_THE_ATTEMPT = {"attempt_id", "candidate_latency_us", "details"}
"""The further fields that differ when a run is replayed again."""


@cache
def expected_in(folder):
    return json.loads(gzip.decompress((folder / "expected.json.gz").read_bytes()))


@pytest.fixture(params=golden.FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder, monkeypatch):
    """The release's output. The test's folder holds its project, and no model can be reached."""
    golden.copy_project(folder)
    with closed_port() as port:
        for name, value in (golden.VARIABLES | golden.unreachable_model(port)).items():
            monkeypatch.setenv(name, value)
        yield expected_in(folder)
    assert not Path("ran.log").exists(), f"these really ran: {Path('ran.log').read_text()}"


def repeat(released, *flags):
    """Runs a command of the release again. Returns its lines, if the exit code is the same."""
    output = cli(*released["command"].split(), *flags, "--json")
    assert output.code == released["code"], (released["command"], output.stderr, output.stdout)
    return output.lines


def narrowed(new, old):
    """`new` without the keys that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {k: new[k] if k in USER_DATA else narrowed(new[k], old[k]) for k in old if k in new}
    if isinstance(old, list) and isinstance(new, list):
        return [*map(narrowed, new, old), *new[len(old) :]]
    return new


def judgement(events, skipped=RECOMPUTED):
    """Result events by run, with only the cause of an unjudged verdict for a `reason`."""
    kept = []
    for event in sorted(events, key=lambda event: event["run_id"] or ""):
        cause = event["reason"].partition(":")[0] if event["verdict"] == "unjudged" else None
        event = event | {"reason": cause, "details": json.loads(event["details"] or "null")}
        kept.append({key: value for key, value in event.items() if key not in skipped})
    return kept


def assert_same_judgement(new, old, command, skipped=RECOMPUTED):
    new, old = judgement(new, skipped), judgement(old, skipped)
    assert len(new) == len(old), (command, new)
    for today, released in zip(new, old, strict=True):
        assert narrowed(today, released) == released, command


def test_released_files_are_unchanged(folder):
    lines = (folder / "SHA256SUMS").read_text().splitlines()
    released = {golden.ROOT / name: digest for digest, name in map(str.split, lines)}
    assert {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in released} == released
    assert golden.stored_files(folder) - released.keys() == {folder / "SHA256SUMS"}


def test_every_field_of_every_event_is_read(expected):
    for flags, digests in expected["events"].items():
        assert golden.event_digests(*flags.split()) == digests, flags


def test_the_data_has_every_key_of_details_and_every_verdict(expected):
    events = [e for flags in expected["events"] for e in golden.exported_events(*flags.split())]
    assert {key for event in events for key in json.loads(event["details"] or "{}")} >= {
        *("plan", "tools", "source", "utc_offset", "redaction_key", "redacted_late"),
        *("issued", "ambient", "yielded_at", "left_after", "accepted"),
    }
    assert any("StateMessages" in str(event["types"]) for event in events)
    verdicts = {diff["lines"][-1]["verdict"] for diff in expected["attempts"]}
    assert verdicts == {"identical", "equivalent", "diverged", "unjudged"}


def test_runs_and_results_are_shown_as_the_release_showed_them(expected):
    for released in expected["stored"]:
        lines = released["lines"]
        assert narrowed(repeat(released), lines) == lines, released["command"]


def test_stored_attempts_get_their_stored_verdicts_and_divergences(expected):
    results = cli("results", "--json").lines
    for released in expected["attempts"]:
        command, today = released["command"], repeat(released)
        stored = [event for event in results if event["attempt_id"] == command.split()[-1]]
        assert_same_judgement(today, released["lines"], command)
        assert_same_judgement(today, stored, command)


def test_two_recordings_compare_as_they_did(expected):
    """Among them are imports whose missing content the release noted only in English."""
    for released in expected["pairs"]:
        assert_same_judgement(repeat(released), released["lines"], released["command"])


def test_the_python_functions_read_and_judge_the_same(expected):
    assert {entry.id for entry in list_runs()} == expected["events"][""].keys()
    for released in expected["attempts"]:
        event = released["lines"][-1]
        runs = load_run(event["run_id"]), load_run(event["attempt_id"], topic="replays")
        assert diff_runs(*runs).verdict == event["verdict"], released["command"]


def test_doctor_finds_what_it_found(expected):
    def findings(lines):
        return {(f["check"], f["level"], f["runs"], *sorted(f["examples"])) for f in lines}

    for released in expected["doctor"]:
        assert findings(repeat(released)) >= findings(released["lines"])


def test_groups_keep_their_keys(expected):
    assert golden.groups(expected["groups"]) == expected["groups"]


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{folder.name}-{name}")
        for folder in golden.FOLDERS
        for name in expected_in(folder)["replays"]
    ],
)
def test_the_stored_agents_replay_with_the_same_verdicts(expected, name):
    released = expected["replays"][name]
    command = released["command"]
    upgraded = any(version(library) != was for library, was in expected["versions"].items())
    if upgraded and "--agent on_" in command:
        # Another version of a framework may word its requests differently, and that is all.
        output = cli(*command.split(), "--json")
        assert {event["type"] for event in output.of_kind("divergence")} <= {"request_changed"}
        [summary] = output.of_kind("summary")
        assert (summary["runs"], summary["unjudged"]) == (released["lines"][-1]["runs"], 0)
    else:
        today = repeat(released)
        assert_same_judgement(today, released["lines"], command, RECOMPUTED | OF_THE_ATTEMPT)


def test_a_replay_that_the_release_began_is_resumed(expected):
    def attempts(replay_id):
        events = golden.exported_events("--topic", "replays")
        return [e["baseline_id"] for e in events if e["replay_id"] == replay_id]

    for released in expected["resumed"]:
        command = released["command"]
        replay_id = command.split()[-1]
        judged = attempts(replay_id)
        today = repeat(released)
        assert_same_judgement(today, released["lines"], command, RECOMPUTED | OF_THE_ATTEMPT)
        assert judged
        assert [run_id for run_id in attempts(replay_id) if run_id in judged] == judged


def test_attempts_that_a_consumer_of_the_release_left_are_judged(expected):
    verdicts = [line for line in expected["consumed"] if line["kind"] == "verdict"]
    today = golden.consume_diff(verdicts[0]["replay_id"], len(verdicts))
    assert_same_judgement(today, expected["consumed"], "consume diff")


def test_an_import_gives_the_same_ids_and_so_adds_nothing(expected):
    for released in expected["imports"]:
        ids = [line["id"] for line in released["lines"] if line["kind"] == "run"]
        for log, new in (("log.db", False), ("empty.db", True)):
            runs = [line for line in repeat(released, "--log", log) if line["kind"] == "run"]
            assert [(run["id"], run["new"]) for run in runs] == [(i, new) for i in ids], released
    assert golden.event_digests() == expected["events"][""]


def test_a_stored_replay_is_accepted_once(expected):
    def outcomes(lines):
        return [(line["id"], line["outcome"]) for line in lines]

    for released in expected["accepted"]:
        assert outcomes(repeat(released)) == outcomes(released["lines"])
    for run_id in expected["events"]["--suite suite.avro"]:
        today, then = (
            cli("show", run_id, "--suite", suite, "--json").lines
            for suite in ("before-accept.avro", "suite.avro")
        )
        assert today == then != []


def test_the_spool_is_delivered_whole(expected, kafka, topic):
    status, digests = golden.deliver_spool(kafka, topic)
    assert {"delivered": status["delivered"], "events": digests} == expected["spool"]
