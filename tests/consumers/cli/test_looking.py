"""`list`, `show`, `diff`, `tag` and `doctor`."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import pytest
from kafka import KafkaAdminClient
from rich.cells import cell_len

from replay_engine import list_runs, load_run, log
from replay_engine.log.spool.status import Backlog, SpoolStatus
from replay_engine.schemas.results import Summary
from replay_engine.stored import Stored
from tests.support.scripted_runs import EPOCH_US, Script, healthy, store

HOSTILE = "[bold]x[/bold] :smile: \x1b]0;title\x07\x1b[2J\x9b\u202e\r"


def nested():
    script = Script("planner").model(calls=[("research", {"q": "May"}), ("mail", {"to": "ann"})])
    research = script.begin("research", {"q": "May"})
    script.model("Warm.", parent=2, agent="researcher")
    script.finish(research, "warm", state={"cart": Stored(["hat"])})
    return script.model("Go.", agent="writer").fail()


def test_listed_ids_can_be_pasted_although_they_start_alike(command):
    scripts = [healthy(at=EPOCH_US) for _ in range(3)]
    store(*scripts)
    shown = [line.split()[0] for line in command("list").stdout.splitlines()[1:]]
    assert [command("show", key, "--json").lines[0]["id"] for key in shown] == [
        s.id for s in scripts
    ]


def test_list_applies_its_flags(command):
    first, second, third = healthy(tags={"a": "b=c"}), nested(), healthy("refund")
    store(first, second, third)

    def listed(*flags):
        return [line["id"] for line in command("list", "--json", *flags).lines]

    assert listed("--from-offset") == [first.id, second.id, third.id]
    assert listed("--from-offset", len(first.events)) == [second.id, third.id]
    assert listed("--from-offset", "latest") == listed("--since", "2999-01-01") == []
    assert listed("--name", "planner") == listed("--status", "failed") == [second.id]
    assert listed("--tag", "a=b=c") == listed("--limit", 1) == [first.id]
    assert listed("--tool", "refund", "--model", "gpt-4o*") == [third.id]
    assert listed("--text", "warm", "--until", "2999-01-01") == [second.id]
    assert "No run in the topic 'traces' matches" in command("list", "--name", "x").stderr


def test_list_fits_the_terminal_whatever_the_script(command):
    store(*(healthy(question="日本語" * 90, tags={"note": "x" * 200}) for _ in range(2)))
    assert max(map(cell_len, command("list").stdout.splitlines())) <= 120


def test_json_has_the_python_attributes(command):
    script = nested()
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
    script = nested()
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
    script = nested()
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


def test_diff_exits_with_its_verdict(command):
    def refund(amount):
        return Script().tool("refund", {"amount": amount}, effect="write")

    ten, again, more, dead = refund(10).end(), refund(10).end(), refund(9999).end(), refund(10)
    store(ten, again, more, dead)
    assert "identical" in command("diff", ten.id, again.id).stdout
    assert "refund.amount 10 → 9999 at step 1" in command("diff", ten.id, more.id, code=1).stdout
    assert "unjudged" in command("diff", dead.id, ten.id, code=3).stdout
    divergence, verdict = command("diff", ten.id, more.id, "--json", code=1).lines
    assert (divergence["path"], verdict["verdict"]) == ("/amount", "diverged")
    assert list(divergence) == list(verdict), "every field of the schema, as `run` prints"


def test_a_tag_selects_its_run_on_both_back_ends(command, log_url, topic):
    script, where = healthy(), ("--log", log_url, "--topic", topic)
    from_a_fast_clock = script.late_tag(feedback="good").model_copy(update={"timestamp_us": 2**55})
    store(healthy(), script, from_a_fast_clock, log=log_url, topic=topic)
    command("tag", script.id[-12:], "feedback=bad", "by=ann", *where)
    [line] = command("list", "--tag", "feedback=bad", "--json", *where).lines
    assert (line["id"], line["tags"]) == (script.id, {"feedback": "bad", "by": "ann"})
    command("tag", "nothing", "a=b", *where, code=2)


def test_a_tag_is_redacted_like_anything_else(command):
    Path("pyproject.toml").write_text("[tool.replay-engine]\nredact.patterns = ['\\d{16}']")
    store(script := healthy())
    command("tag", script.id, "note=card 4000111122223333")
    assert load_run(script.id).tags["note"].startswith("card ")
    assert "4000111122223333" not in load_run(script.id).tags["note"]


@pytest.mark.parametrize("arguments", [["list"], ["doctor"], ["export", "suite.avro"]])
def test_a_bad_record_is_reported_and_skipped(command, arguments):
    store(healthy(), Summary(replay_id="r", timestamp_us=0), healthy())
    result = command(*arguments, code=3)
    assert "traces, partition 0, offset 8" in result.stderr
    assert "2 runs" in result.stdout or len(result.stdout.splitlines()) == 3


def test_doctor_exits_1_for_a_fault_and_0_for_advice(command):
    store(healthy(), Script().tool("mail", effect=None).end())
    assert "no faults, 1 piece of advice" in command("doctor").stdout

    key = "sk-" + "a1" * 15
    store(leaky := Script().tool("env", result=key).end())
    command("export", "suite.avro")
    for source in ([], ["--suite", "suite.avro", "--log", "off"]):
        fault, advice = command("doctor", "--json", *source, code=1).lines
        assert (fault["check"], fault["examples"], advice["level"]) == (
            "secret",
            [leaky.id],
            "advice",
        )
        text = command("doctor", *source, code=1).output
        assert "Remedy: Revoke it" in text
        assert key not in text


def test_doctor_reads_a_real_topics_settings(command, kafka, topic):
    configs = {"cleanup.policy": "compact,delete", "retention.ms": str(7 * 86_400_000)}
    with KafkaAdminClient(bootstrap_servers=kafka) as admin:
        wanted = {"num_partitions": 1, "replication_factor": 1, "configs": configs}
        admin.create_topics({topic: wanted}, wait_for_metadata=True)

    def checks(*flags):
        where = ("--bootstrap-servers", kafka, "--topic", topic)
        return [line["check"] for line in command("doctor", "--json", *where, *flags, code=1).lines]

    assert checks() == ["compacted", "retention"]
    assert checks("--debug-cycle", "3d") == ["compacted"]


def test_doctor_does_not_pass_what_it_has_not_seen(command):
    assert "There is no log" in command("doctor", code=3).stderr
    store(healthy())
    assert "No run was selected" in command("doctor", "--name", "x", code=3).stderr
    assert "such as 12h" in command("doctor", "--debug-cycle", "soon", code=2).stderr


def test_one_damaged_run_spoils_no_listing_search_or_check(command):
    gap, garbled, whole = healthy(), healthy(), healthy()
    garbled.events[0] = garbled.events[0].model_copy(update={"payload": "{"})
    store(gap.events[0], *gap.events[2:], garbled, whole)
    assert len(command("list", "--text", "shipped").stdout.splitlines()) == 4
    assert command("show", gap.id, "--json").lines[0]["steps"][-1]["request"] is None
    assert "event 1 is missing" in command("show", gap.id).stdout
    found = {line["check"]: line["examples"] for line in command("doctor", "--json", code=1).lines}
    assert found == {"gap": [gap.id], "corrupt": [garbled.id]}


def test_doctor_reports_the_spool_although_the_log_cannot_be_read(command, monkeypatch):
    stuck = SpoolStatus("spool", (Backlog("kafka://broker:9092", 8, 0, "timed out"),))
    monkeypatch.setattr(log, "spool_status", lambda settings: stuck)
    result = command("doctor", code=1)
    assert "replay-engine ship" in result.stdout
    assert "There is no log" in result.stderr
