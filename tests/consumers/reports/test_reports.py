import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from replay_engine.consumers.reports import html, markdown
from replay_engine.suites.writer import write_suite
from tests.support.needs import ROOT
from tests.support.published import HOSTILE, Publisher, hostile_replay, mixed_replay, refund
from tests.support.scripted_runs import Script, healthy, store

ALL = ("--html", "out/r.html", "--markdown", "out/r.md", "--junit", "out/r.xml")


def junit(command):
    command("report", "--junit", "r.xml")
    return ElementTree.parse("r.xml").getroot()


def outcomes(root):
    return [int(root.get(total)) for total in ("tests", "failures", "errors", "skipped")]


def test_markdown_opens_with_the_answer_and_ranks_the_groups(command):
    publisher = mixed_replay()
    text = command("report").stdout
    assert text.startswith("## Replay: changed\n\n5 of 7 runs diverged.")
    assert re.findall(r"^- (.*), (?:as )?in ", text, re.MULTILINE) == [
        "**2 runs**: `refund.amount 10 → 9999 at step 4` **write**",
        '**3 runs**: `get_order.id "A1" → "B2" at step 2`',
        "**1 run**: `time-out: it took 60 s`",
    ]
    assert f"replay-engine run --run {publisher.tally.groups()[0].run_ids[0]} " in text


def test_markdown_holds_recorded_text_only_as_code(command):
    hostile_replay()
    text = command("report").stdout
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    leaves = [leaf for block in blocks for leaf in block.children or [block]]
    holding = {leaf.type for leaf in leaves if re.search("attacked|everyone|javascr", leaf.content)}
    assert holding == {"code_inline", "fence"}
    assert not {"link_open", "image", "html_inline"} & {leaf.type for leaf in leaves}
    assert not re.search("[\x00\x1b\u202e]", text)


def test_markdown_fits_a_comment_however_much_changed(command):
    publisher, wide = Publisher(), "\N{GRINNING FACE}" * 500
    for n in range(12):
        remarks = {"changes": (f"{n}\n" + f"+{wide}\n" * 40,), "notes": (f"{n}{wide}",)}
        publisher.attempt(refund(tool=f"{n}{wide}"), refund(1, tool=f"{n}{wide}"), **remarks)
        publisher.attempt(refund(), refund(), verdict="unjudged", reason=f"{n}{wide}")
    publisher.end()
    text = command("report").stdout
    assert "and 2 more groups, with 2 runs" in text
    assert len(text.encode()) <= markdown.MAX_BYTES


def test_junit_has_a_case_for_each_run(command):
    mixed_replay()
    root = junit(command)
    assert outcomes(root) == [7, 5, 1, 0]
    failure = root.find(".//failure[@message='refund.amount 10 → 9999 at step 4']")
    assert failure.get("type") == "arguments_changed"
    assert "replay-engine run --run " in failure.text
    assert root.find(".//error").get("message") == "time-out: it took 60 s"


def test_junit_stays_well_formed_whatever_was_recorded(command):
    hostile_replay()
    root = junit(command)
    assert {element.tag for element in root.iter()} == {
        *("testsuites", "testsuite", "properties", "property", "testcase", "failure", "error")
    }
    assert root.find(".//error").get("message").startswith(HOSTILE.partition("\x1b")[0] + "\\x1b")


@pytest.mark.parametrize(
    ("amount", "summary", "expected"),
    [
        (10, {}, [1, 0, 0, 0]),
        (10, None, [2, 0, 1, 0]),
        (10, {"undecodable": 1}, [2, 0, 1, 0]),
        (10, {"changed": False, "p_value": 1.0, "too_few_samples": True}, [2, 0, 1, 0]),
        (10, {"changed": True, "p_value": 0.01}, [2, 1, 0, 0]),
        (99, {"changed": False, "p_value": 0.6}, [1, 0, 0, 1]),
    ],
)
def test_junit_is_green_exactly_when_the_replay_passes(command, amount, summary, expected):
    publisher = Publisher()
    publisher.attempt(refund(), refund(amount))
    if summary is not None:
        publisher.end(**summary)
    assert outcomes(junit(command)) == expected


def test_a_replay_of_no_runs_is_no_pass_in_any_report(command):
    Publisher().end()
    command("report", *ALL)
    assert "No run was judged." in Path("out/r.html").read_text()
    assert Path("out/r.md").read_text().startswith("## Replay: cannot tell")
    assert outcomes(ElementTree.parse("out/r.xml").getroot()) == [1, 0, 1, 0]


def test_html_holds_a_run_of_every_group_and_no_dead_link(command, monkeypatch):
    monkeypatch.setattr(html, "HELD_RUNS", 3)
    mixed_replay()
    command("report", "--html", "r.html")
    text = Path("r.html").read_text()
    ids = re.findall(r' id="([^"]*)"', text)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href|src)="([^"]*)"', text)) <= {f"#{name}" for name in ids}
    held = re.findall(r'<div class="view" id="run-.*?</section>', text, re.DOTALL)
    causes = [re.search("refund.amount|get_order.id|time-out", view)[0] for view in held]
    assert causes == ["refund.amount", "get_order.id", "time-out"]
    assert "For the other 4" in text


def test_html_takes_the_recordings_of_a_suite_from_its_file(command):
    recorded = refund(question="Only in the suite")
    write_suite(Path("suite.avro"), [recorded.run])
    Publisher(suite="suite.avro").attempt(recorded, refund(9999))
    command("report", "--html", "r.html")
    assert "Only in the suite" in Path("r.html").read_text()


def test_report_takes_the_latest_replay_or_the_one_named(command):
    mixed_replay()
    Publisher(replay_id="weekly").attempt(refund(), refund())
    latest = command("report", "--json")
    assert [line["replay_id"] for line in latest.lines] == ["weekly"]
    assert "has not ended" in latest.stderr
    assert list(latest.lines[0]) == list(command("results", "--json").lines[0])
    assert command("report", "--replay", "night", "--json").lines[0]["diverged"] == 5
    assert "weekly\n  nightly" in command("report", "--replay", "daily", code=2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--html", "."], "is a folder"),
        (["--junit", "file/r.xml"], "is not a folder"),
        (["--html", "r", "--markdown", "./r"], "its own file"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused_before_any_work(command, flags, message):
    Path("file").touch()
    assert message in command("report", *flags, code=2).stderr


def test_all_three_reports_work_without_the_dashboard_extra():
    mixed_replay()
    program = (
        "import sys; sys.modules.update(starlette=None, uvicorn=None);"
        "from replay_engine.consumers.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", program, "report", *ALL], check=True)
    assert all("refund.amount" in Path(name).read_text() for name in ALL[1::2])


def test_the_documented_workflow_fails_on_a_changed_agent_and_leaves_its_reports(command):
    recipe = (ROOT / "docs" / "reports.md").read_text()
    step = re.search(r"::stop-commands::.*?\n +replay-engine (.*?)\n +- name", recipe, re.DOTALL)[1]
    source = (
        "from replay_engine import agent, tool\n"
        "@tool\n"
        "def refund(amount): ...\n"
        "@agent\n"
        "def support(question): refund(9999)\n"
    )
    for folder in ("support", "tests"):
        Path(folder).mkdir()
    Path("support/app.py").write_text(source)
    recorded = Script().tool("refund", {"amount": 10}, effect="write").end(None)
    write_suite("tests/support.avro", [recorded.run])

    command(*step.replace("\\\n", "").split(), code=1)
    for name in ("report.html", "report.md", "junit.xml"):
        assert "refund.amount 10 → 9999 at step 1" in Path("replay", name).read_text()
    assert "data-opening>" in Path("replay/report.html").read_text()
    again = re.search(r"replay-engine (run .*)", Path("replay/report.md").read_text())[1]
    assert "refund.amount" in command(*shlex.split(again), code=1).stdout


def test_a_report_before_any_replay_says_how_to_make_one(command):
    store(healthy())
    assert "`replay-engine run`" in command("report", code=3).stderr
