"""A replay has the recording's time zone and hash seed, and dummies only for its keys."""

import os
import time

import pytest

from replay_engine import agent, now, replay_run
from replay_engine.environment import DUMMY_KEY, KEY_VARIABLES
from tests.support.examples import record_and_replay, replay_by_cli, run_script, verdicts_in
from tests.support.recording import record

LOCAL = """
    import datetime
    from replay_engine import agent, now

    @agent
    def main():
        now()
        noon = datetime.datetime.fromtimestamp(1_750_000_000)
        return str(noon.astimezone()), list({"ant", "bee", "cat", "dog", "eel", "fox"})
"""


def test_runs_from_several_machines_each_get_their_zone_and_seed():
    here = {"TZ": "UTC", "PYTHONHASHSEED": "3"}
    tokyo = {"TZ": "Asia/Tokyo", "PYTHONHASHSEED": "1"}
    assert record_and_replay(LOCAL, "main()", recording=tokyo, replaying=here) == [
        ("identical", None)
    ]

    run_script("-c", "import app; app.main()", TZ="EST5EDT", PYTHONHASHSEED="2")
    _, events, _ = replay_by_cli("--agent", "app:main", **here)

    assert verdicts_in(events) == [("identical", None)] * 2


def test_a_replay_in_this_process_gives_its_zone_back(monkeypatch):
    clock = agent(lambda: now() and time.strftime("%H %z", time.localtime(0)))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        run = record(clock)
    time.tzset()
    before = os.environ.get("TZ"), time.tzname

    assert (run.output, replay_run(run, clock).verdict) == ("09 +0900", "identical")
    assert (os.environ.get("TZ"), time.tzname) == before


def keys_seen(run, **options):
    seen = {}
    replay_run(run, lambda: seen.update(os.environ), **options)
    return {name: seen[name] for name in (*KEY_VARIABLES, "ACME_KEY") if name in seen}


@pytest.fixture
def run(monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with monkeypatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "sk-real")
        patch.setenv("GROQ_API_KEY", "")
        return record(agent(lambda: None))


def test_only_a_key_that_the_recording_had_gets_a_dummy(run):
    assert keys_seen(run) == {"OPENAI_API_KEY": DUMMY_KEY}
    assert "OPENAI_API_KEY" not in os.environ


@pytest.mark.parametrize("value", ["", "sk-mine"])
def test_a_value_is_never_replaced(run, value, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", value)
    assert keys_seen(run) == {"OPENAI_API_KEY": value}


def test_dummies_can_be_named_or_turned_off(run):
    assert keys_seen(run, dummy_keys=["ACME_KEY"]) == {"ACME_KEY": DUMMY_KEY}
    assert keys_seen(run, dummy_keys=False) == {}


def test_a_feature_that_a_key_turns_on_at_import_stays_off():
    source = """
        import os
        from replay_engine import agent, now

        PROVIDERS = sorted(name for name in os.environ if name.endswith("_API_KEY"))
        main = agent(name="main")(lambda: now() and PROVIDERS)
    """
    verdicts = record_and_replay(source, "main()", recording={"ANTHROPIC_API_KEY": "sk-real"})
    assert verdicts == [("identical", None)]


GATEWAY = "https://gateway.example/v1"


@pytest.mark.parametrize(
    ("url", "options", "restored"),
    [
        (GATEWAY, {}, True),
        (GATEWAY, {"on_miss": "live"}, False),
        (GATEWAY, {"allow_hosts": ["127.0.0.1"]}, False),
        ("https://ada:hunter22@gateway.example/v1", {}, False),
        (GATEWAY + "?key=hunter22", {}, False),
    ],
)
def test_an_endpoint_comes_back_only_where_nothing_can_be_sent(url, options, restored, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    run = record(agent(lambda: None))
    monkeypatch.delenv("OPENAI_BASE_URL")
    seen = {}

    replay_run(run, lambda: seen.update(os.environ), **options)

    assert seen.get("OPENAI_BASE_URL") == (url if restored else None)
    assert "OPENAI_BASE_URL" not in os.environ
    assert "hunter22" not in repr(run.events)
