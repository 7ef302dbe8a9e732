import pytest

from replay_engine.doctor.recordings import Examination
from replay_engine.providers.credentials import secrets_in
from replay_engine.rules import Rules, ToolRule
from replay_engine.runs.run import fold
from replay_engine.stored import OPAQUE, Stored
from tests.support.scripted_runs import MODEL, Script, healthy

KEY = "sk-" + "a1" * 15


def examine(*runs):
    examination = Examination()
    for run in runs:
        examination.add(getattr(run, "run", run))
    return described(examination.findings())


def described(findings):
    return {finding.check: (finding.level, *finding.details) for finding in findings}


def unanswered():
    script = Script()
    script.begin("refund")
    return script.end()


def model_inside_a_tool(live=False):
    script = Script()
    outer = script.begin("research", live=live)
    inner = script.begin("summarise", parent=1, live=live)
    return script.model("Short.", parent=2).finish(inner).finish(outer).end()


def in_a_new_conversation(script):
    script.messages = script.messages[:2]
    return script


def asks_for(name):
    return Script().model(calls=[(name, {})])


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (unanswered(), {"unanswered-tool": ("fault", "refund")}),
        (asks_for("mail").model("Sent.").end(), {"unrecorded-tool": ("fault", "mail")}),
        (
            fold(healthy().events[:2] + healthy().events[3:]),
            {"gap": ("fault", "event 2 is missing")},
        ),
        (Script().model("Hi"), {"unfinished": ("fault",)}),
        (
            fold([*Script(id="a").events, *Script(id="a").events]),
            {"gap": ("fault", "two different events have the number 0")},
        ),
        (Script().end(), {"no-steps": ("fault", "support")}),
        (
            Script().tool("open", result=Stored(None, {"": f"{OPAQUE}a socket"})).end(),
            {"unstored": ("fault", "a socket in the result of open")},
        ),
        (
            Script().tool("env", result=f"KEY={KEY}").model("Hi").end(),
            {"secret": ("fault", "an API key in step 1")},
        ),
        (
            Script().model("Hi", model="gpt-4o", revision=None).end(),
            {"unpinned-model": ("advice", "gpt-4o")},
        ),
        (
            Script().model("Hi", revision="next").end(),
            {"mixed-revisions": ("advice", f"{MODEL}: {MODEL} and next")},
        ),
        (Script().model("Hi", temperature=None).end(), {"sampling-missing": ("advice", MODEL)}),
        (
            Script().model("Hi", temperature=0.7).end(),
            {"temperature": ("advice", f"{MODEL} at 0.7")},
        ),
        (Script().tool("mail", effect=None).end(), {"undeclared-effect": ("advice", "mail")}),
        (model_inside_a_tool(), {"not-exercised": ("advice", "research")}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_each_flaw_is_found_and_nothing_else(run, expected):
    assert examine(healthy(), run) == expected


@pytest.mark.parametrize(
    "run",
    [
        healthy(),
        Script().model("Hi").fail(),
        Script().model("Hi", model="gpt-4o").end(),
        model_inside_a_tool(live=True),
        asks_for("final_result").end(),
        in_a_new_conversation(asks_for("final_result")).model("Hi").end(),
        asks_for("get_order").model("The call was turned down.").end(),
        asks_for("Search").tool("search_the_web").model("Found.").end(),
        asks_for("research").model("Found.", agent="researcher").end(),
        fold(Script().tool("get", effect=None).end().events, Rules(tools=(ToolRule("*", "read"),))),
    ],
)
def test_sound_runs_draw_no_finding(run):
    assert examine(healthy(), run) == {}


def test_a_thin_set_of_runs_draws_advice():
    assert examine(healthy()) == {"single-run": ("advice",)}
    failures = [Script().model("Hi").fail() for _ in range(2)]
    assert examine(*failures) == {"only-failures": ("advice",)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'{{"key": "{KEY}"}}', ["an API key"]),
        ("id AKIA" + "A" * 16, ["an AWS access key"]),
        ("ghp_" + "a" * 36, ["a GitHub token"]),
        ("Authorization: Bearer " + "a1" * 12, ["a bearer token"]),
        ("postgres://app:hunter22@db.example/shop", ["a password in a URL"]),
        ("-----BEGIN RSA " + "PRIVATE KEY-----", ["a private key"]),
        (f"gAAAAABoZx-{KEY}", []),
        ("a risk-assessment-of-the-2026-plan", []),
        ("postgres://app:${PASSWORD}@db.example", []),
        ("https://shop.example:8443/a@b", []),
    ],
)
def test_secrets_are_told_from_what_resembles_them(text, expected):
    assert list(secrets_in(text)) == expected
