from pathlib import Path

from replay_engine import load_run
from tests.support.scripted_runs import healthy, store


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
