"""What a replay could not test is listed, and a change among it forbids the answer "safe"."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from replay_engine import agent, model, replay_run, tool
from replay_engine.runs.run import fold
from tests.support.desk import CLI
from tests.support.recording import record

APP = '''
from replay_engine import agent, tool
import prices

@tool(effect="write")
def refund(amount):
    """Pays."""
    from ledger import book
    total = amount * prices.RATE
    return book(total)

@agent
def run():
    return refund(10)
'''
FILES = {
    "app.py": APP,
    "prices.py": "RATE = 1\nUNUSED = 1\n",
    "ledger.py": "def book(total):\n    return f'{total} paid'\n",
}


def cli(*arguments):
    return subprocess.run([*CLI, *arguments], capture_output=True, text=True, check=False)


def edited(*edits):
    for name, text in FILES.items():
        Path(name).write_text(text)
    subprocess.run([sys.executable, "-Bc", "import app; app.run()"], check=True)
    for name, text in FILES.items():
        for old, new in edits:
            text = text.replace(old, new)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "edit", [("amount * ", "amount * 100 * "), ("RATE = 1", "RATE = 2"), ("} paid", "} owed")]
)
def test_an_edit_to_a_tool_or_to_what_it_uses_cannot_be_called_safe(edit):
    edited(edit)
    done = cli("run", "--agent", "app:run")
    assert done.returncode == 0
    assert "? Cannot tell." in done.stdout
    assert "The code of the tool refund has changed" in done.stdout


def test_an_edit_that_cannot_matter_is_safe():
    edited(
        *(("Pays.", "Pays back."), ("total", "owed"), ("book", "enter"), ("UNUSED = 1", "")),
        *(("(amount):", "(amount: int) -> str:  # in cents"), ("RATE", "FACTOR")),
    )
    done = cli("run", "--agent", "app:run", "--require-safe")
    assert (done.returncode, "✓ Safe" in done.stdout) == (0, True), done.stdout


def test_every_report_lists_it_and_accept_renews_the_suite():
    edited(("RATE = 1", "RATE = 2"))
    cli("export", "suite.avro")
    replay = ("run", "--agent", "app:run", "--suite", "suite.avro", "--require-safe")
    reports = ("--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    done = cli(*replay, *reports, "--replay-id", "one", "--log", ".replay-engine/log.db", "--json")
    assert done.returncode == 3, done.stderr
    texts = [done.stdout.splitlines()[-1], *(Path(name).read_text() for name in reports[1::2])]
    assert all("The code of the tool refund has changed" in text for text in texts)
    assert cli("accept", "--replay", "one", "--suite", "suite.avro").returncode == 0
    assert cli(*replay).returncode == 0


@model(name="inner")
def ask(messages):
    return "Fine."


@tool(effect="read")
def research():
    return ask([{"role": "user", "content": "Well?"}])


@agent
def outer():
    return ask([{"role": "user", "content": research()}])


@pytest.mark.parametrize(("options", "changed"), [({}, False), ({"system_prompt": "New."}, True)])
def test_a_model_call_in_a_tool_is_a_change_if_the_override_is_meant_for_it(options, changed):
    result = replay_run(record(outer), outer, "stepwise", **options)
    (entry,) = json.loads(result.event.details)["untested"]
    assert entry["text"].startswith("The tool research calls a model, and was not run.")
    assert entry["changed"] is changed


def with_details(run, change):
    details = json.dumps(change(json.loads(run.ended.details)))
    return fold([*run.events[:-1], run.ended.model_copy(update={"details": details})])


def test_another_version_of_a_library_is_listed_as_a_change():
    run = with_details(record(outer), lambda old: old | {"libraries": {"pydantic": "1.0"}})
    assert replay_run(run, outer).event.changes[0].startswith("pydantic: 1.0 → 2.")


def test_an_older_recording_keeps_its_verdict_with_a_note():
    result = replay_run(with_details(record(outer), lambda old: {}), outer)
    assert result.verdict == "identical"
    assert "cannot show a tool's source" in result.untested[-1]
