import json

import pytest

from replay_engine import agent, track_state
from replay_engine.calls import AmbientAnswers
from replay_engine.importing.importer import import_files
from replay_engine.log import open_log
from replay_engine.options import ReplayOptions, ReplayPlan
from replay_engine.redaction import redact_run, redactor_for
from replay_engine.runs.details import RunDetails
from replay_engine.runs.run import fold
from replay_engine.settings import Redact, Settings, load_settings
from replay_engine.store.reader import load_run
from replay_engine.suites.writer import write_suite
from tests.support.recording import record
from tests.support.scripted_runs import Script

CARD = "4111111111111111"
PATTERN = r"\d{16}"


def redacted(run):
    return fold(redact_run(run, redactor_for(Settings(redact=Redact(patterns=(PATTERN,))))))


def with_fields(run, kind, **fields):
    return fold(e.model_copy(update=fields) if e.kind == kind else e for e in run.events)


def scripted():
    return fold(Script().model("Hello.").end("Hello.").events)


PLAN = ReplayPlan(
    replay_id="1234567890123456",
    options=ReplayOptions(mode="live", system_prompt=f"Use {CARD}.", set={"stop": [CARD]}),
)
LISTED = AmbientAnswers("tools/list", "a", "b", [{"tools": [{"description": f"Charges {CARD}"}]}])


@pytest.mark.parametrize(
    ("kind", "details"),
    [
        ("run_ended", RunDetails(ambient=(LISTED,))),
        ("run_ended", RunDetails(issued=(f"message-{CARD}",))),
        ("run_ended", RunDetails(from_a_later_release={"card": CARD})),
        ("run_started", RunDetails(plan=PLAN)),
    ],
)
def test_importing_a_suite_redacts_its_details(kind, details):
    run = with_fields(scripted(), kind, details=details.dumps())
    write_suite("suite.avro", [run])
    settings = load_settings(redact={"patterns": [PATTERN]})
    with open_log(settings, create=True) as log:
        list(import_files(["suite.avro"], log, settings))

    imported = load_run(run.id)

    assert CARD in repr(run.events)
    assert CARD not in repr(imported.events)
    assert imported.details.keys() == run.details.keys() | {"redaction_key"}


def test_a_plan_keeps_what_identifies_it():
    run = with_fields(scripted(), "run_started", details=RunDetails(plan=PLAN).dumps())
    assert redacted(run).plan.replay_id == PLAN.replay_id


def test_sampling_parameters_are_redacted():
    run = with_fields(scripted(), "call", parameters=json.dumps({"stop": [CARD]}))
    assert redacted(run).steps[0].parameters["stop"][0].startswith("[redacted:")


def test_a_stored_run_is_redacted_as_recording_it_would_have_been(monkeypatch):
    @agent
    def shop(question):
        track_state("cards", lambda: [CARD], print)
        yield from ("Your card is ", CARD[:8], CARD[8:], ".")

    def called():
        return list(shop(f"Is {CARD} mine?"))

    monkeypatch.setenv("REPLAY_ENGINE_REDACT_KEY", "one key for both")
    afterwards = redacted(record(called))
    monkeypatch.setenv("REPLAY_ENGINE_REDACT", json.dumps({"patterns": [PATTERN]}))
    at_once = record(called)

    assert CARD[:8] not in repr(at_once.output)
    assert (afterwards.input, afterwards.output) == (at_once.input, at_once.output)
    assert afterwards.steps[0].result == at_once.steps[0].result
    assert afterwards.details == at_once.details


def test_a_list_without_a_split_secret_keeps_its_empty_items():
    run = fold(Script().end(["", CARD, ""]).events)
    assert [item[:10] for item in redacted(run).output] == ["", "[redacted:", ""]
