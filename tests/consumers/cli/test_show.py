"""`show`, and what holds for every command that prints runs."""

import json
import re
from dataclasses import asdict

import pytest

from replay_engine import list_runs, load_run
from replay_engine.schemas.results import Summary
from tests.support.scripted_runs import Script, healthy, nested_run, store

HOSTILE = "[bold]x[/bold] :smile: \x1b]0;title\x07\x1b[2J\x9b\u202e\r"


def test_json_has_the_python_attributes(command):
    script = nested_run()
    store(script)
    assert command("list", "--json").lines == [asdict(entry) for entry in list_runs()]

    [shown], run = command("show", script.id, "--json").lines, load_run(script.id)
    assert shown.pop("error") == {"type": "ValueError", "message": "out of stock"}
    for document, source in [*zip(shown.pop("steps"), run.steps, strict=True), (shown, run)]:
        values = {name: getattr(source, name) for name in document}
        assert document == json.loads(json.dumps(values, default=asdict))


def test_json_stays_json_when_a_value_is_not_a_number(command):
    script = Script().tool("ratio", result=float("nan")).end()
    store(script)
    assert command("show", script.id, "--json").lines[0]["steps"][0]["result"] == "NaN"


def test_the_timeline_nests_children_and_sub_agents(command):
    script = nested_run()
    store(script)
    text = re.sub(r" · .*", "", command("show", script.id).stdout)
    assert text.splitlines()[3:] == [
        'input   question="Where is order A1?"',
        "",
        " 1  model gpt-4o-2024-08-06",
        '          calls research(q="May")',
        '          calls mail(to="ann")',
        ' 2  tool  research(q="May")',
        "    │ agent researcher",
        " 3  │ │ model gpt-4o-2024-08-06",
        "    │ │       says  Warm.",
        '          → "warm"',
        "    agent writer",
        " 4  │ model gpt-4o-2024-08-06",
        "    │       says  Go.",
        "",
        "raised  ValueError: out of stock",
    ]


def test_long_texts_are_shortened_unless_full(command):
    script = Script().tool("read", result="word " * 500 + "END").end()
    store(script)
    assert "END" not in (short := command("show", script.id).stdout)
    assert "--full" in short
    assert "END" in command("show", script.id, "--full").stdout


def test_long_arguments_do_not_push_out_the_effect(command):
    store(script := Script().tool("mail", {"body": "word " * 500}, effect="write").end())
    assert "… · write · 5 ms" in command("show", script.id).stdout


def test_the_state_at_a_step(command):
    script = nested_run()
    store(script)

    [at_tool] = command("show", script.id, "--at", 2, "--json").lines
    assert at_tool["system"] == "Help the customer."
    assert [message["text"] for message in at_tool["messages"]] == ["Where is order A1?"]
    assert [call["name"] for call in at_tool["in_flight"]] == ["research"]
    assert [call["name"] for call in at_tool["requested"]] == ["mail"]
    assert (at_tool["usage"]["input"], at_tool["state"]) == (100, {})

    [at_child] = command("show", script.id, "--at", 3, "--json").lines
    assert [call["index"] for call in at_child["in_flight"]] == [2, 3]

    text = command("show", script.id, "--at", 4).stdout
    for expected in ("tokens 200 in, 20 out so far", "saw at step 4", '"warm"', '["hat"]'):
        assert expected in text
    assert "Go." not in text
    assert "Its last is step 4" in command("show", script.id, "--at", 5, code=2).stderr


def test_recorded_text_stays_text_everywhere(command):
    def hostile(extra):
        text = HOSTILE + extra
        script = Script(text, text, tags={text: text})
        script.model(text, [(text, {text: text})], model=text, revision=text, agent=text)
        return script.tool(text, {text: text}, text, effect=None).fail(text)

    one, other = hostile(""), hostile("!")
    store(one, other)
    for arguments, code in [
        (["list"], 0),
        (["list", "--json"], 0),
        (["show", one.id], 0),
        (["show", one.id, "--full", "--at", 2], 0),
        (["diff", one.id, other.id], 1),
        (["doctor"], 0),
        (["tag", one.id, f"a={HOSTILE}"], 0),
    ]:
        output = command(*arguments, code=code).output
        assert "[bold]x[/bold] :smile:" in output
        assert not set(output) & set("\x1b\x07\x9b\u202e\r")


def test_show_finds_a_candidates_run_and_a_suites(command):
    recorded, candidate = healthy(), healthy(name="candidate")
    store(recorded)
    store(candidate, topic="replays")
    command("export", "suite.avro")
    assert "candidate  ok" in command("show", candidate.id[-8:]).stdout
    assert (
        "support  ok"
        in command("show", recorded.id, "--suite", "suite.avro", "--log", "off").stdout
    )
    command("diff", recorded.id, candidate.id, "--suite", "suite.avro")
    assert "No run in suite.avro" in command("show", "zzz", "--suite", "suite.avro", code=2).stderr


@pytest.mark.parametrize("arguments", [["list"], ["doctor"], ["export", "suite.avro"]])
def test_a_bad_record_is_reported_and_skipped(command, arguments):
    store(healthy(), Summary(replay_id="r", timestamp_us=0), healthy())
    result = command(*arguments, code=3)
    assert "traces, partition 0, offset 8" in result.stderr
    assert "2 runs" in result.stdout or len(result.stdout.splitlines()) == 3


def test_one_damaged_run_spoils_no_listing_search_or_check(command):
    gap, garbled, whole = healthy(), healthy(), healthy()
    garbled.events[0] = garbled.events[0].model_copy(update={"payload": "{"})
    store(gap.events[0], *gap.events[2:], garbled, whole)
    assert len(command("list", "--text", "shipped").stdout.splitlines()) == 4
    assert command("show", gap.id, "--json").lines[0]["steps"][-1]["request"] is None
    assert "event 1 is missing" in command("show", gap.id).stdout
    found = {line["check"]: line["examples"] for line in command("doctor", "--json", code=1).lines}
    assert found == {"gap": [gap.id], "corrupt": [garbled.id]}
