import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from replay_engine.errors import UsageError
from replay_engine.rules import Rules
from replay_engine.settings import NAMES, Redact, load_settings


def settings_from(text, **flags):
    Path("pyproject.toml").write_text(f"[tool.replay-engine]\n{text}")
    return load_settings(**flags)


def test_a_flag_beats_a_variable_which_beats_the_file(monkeypatch):
    assert settings_from("topic = 'file'").topic == "file"
    monkeypatch.setenv("REPLAY_ENGINE_TOPIC", "variable")
    assert load_settings().topic == "variable"
    assert load_settings(topic="flag").topic == "flag"


def test_an_edit_to_the_file_is_seen_at_once():
    assert [settings_from(f"topic = '{name}'").topic for name in "aba"] == list("aba")


def test_the_log_lies_beside_the_file_from_any_folder_below_it(tmp_path, monkeypatch):
    settings_from("")
    Path("deep").mkdir()
    monkeypatch.chdir("deep")
    assert load_settings().log == str(tmp_path / ".replay-engine/log.db")
    assert load_settings(log="here.db").log == str(tmp_path / "deep/here.db")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agnet = 'a:b'", "Did you mean 'agent'"),
        ("redact = { path = ['card'] }", "Did you mean 'paths'"),
        ("tools.x = { efect = 'read' }", "Did you mean 'effect'"),
        ("tools.x = { effect = 'reads' }", "Did you mean 'read'"),
        ("mask = ['(']", "not a regular expression"),
        ("ignore = 'a'", "expected a list"),
        ("sample = 2", "from 0 to 1"),
        ("topic = 'a b'", "no topic name"),
        ("log = ", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        settings_from(text)


@pytest.mark.parametrize(
    ("name", "given", "held"),
    [
        ("strict", 1, True),
        ("strict", 0.0, False),
        ("sample", 1, 1.0),
        ("spool-limit-mb", float("inf"), float("inf")),
        ("topic", Path("orders"), "orders"),
        ("log", "/not-utf-8-\udcff.db", "/not-utf-8-\udcff.db"),
        ("ignore", ["a", Path("b")], ("a", "b")),
        ("redact", {"paths": ["card"]}, Redact(("card",))),
    ],
)
def test_an_unusual_value_is_accepted(name, given, held):
    found = getattr(load_settings(**{name: given}), name.replace("-", "_"))
    assert (found, type(found)) == (held, type(held))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("strict", "true", "expected true or false, not 'true'."),
        ("strict", 2, "expected true or false, not 2."),
        ("sample", True, "expected a number that is not negative, not True."),
        ("sample", "0.5", "expected a number that is not negative, not '0.5'."),
        ("sample", float("nan"), "expected a number that is not negative, not nan."),
        ("sample", Decimal(1), "expected a number that is not negative, not Decimal('1')."),
        ("log", "", "expected text, not ''."),
        ("log", b"a", "expected text, not b'a'."),
        ("topic", "a\n", "'a\\n' is no topic name."),
        ("ignore", {"a"}, "expected a list of texts, not {'a'}."),
        ("ignore", [1], "expected text, not 1."),
        ("redact", [], "expected a table, not []."),
        ("tools", {"a": "read"}, "expected a table, not 'read'."),
        ("tools", {"a": {"effect": None}}, "expected text, not None."),
        ("home", "here", "there is no 'home'."),
    ],
)
def test_a_value_that_pydantic_might_convert_is_refused(name, given, message):
    with pytest.raises(UsageError) as caught:
        load_settings(**{name: given})
    assert str(caught.value).startswith(f"The setting {name!r} as given is wrong: {message}")


@pytest.mark.parametrize("name", NAMES)
def test_every_setting_explains_a_value_of_the_wrong_type(name):
    with pytest.raises(UsageError, match="expected"):
        load_settings(**{name: object()})


def test_a_variable_holds_json_unless_its_setting_is_text(monkeypatch):
    for name, text in {"STRICT": "1", "TOPIC": "1", "AGENT": "null", "MASK": '["a"]'}.items():
        monkeypatch.setenv(f"REPLAY_ENGINE_{name}", text)
    found = load_settings()
    assert (found.strict, found.topic, found.agent, found.mask) == (True, "1", "null", ("a",))
    monkeypatch.setenv("REPLAY_ENGINE_STRICT", "yes")
    with pytest.raises(UsageError, match=r"in \$REPLAY_ENGINE_STRICT is wrong: expected true"):
        load_settings()


def test_pydantic_is_not_imported_when_nothing_is_set():
    program = "import sys, replay_engine.settings as s; s.load_settings(); print(*sys.modules)"
    assert "pydantic" not in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_every_matching_tool_pattern_applies_and_later_ones_win():
    rules = settings_from(
        "tools.'*' = { failure = '^Error', effect = 'none' }\ntools.'get_*' = { effect = 'read' }"
    ).rules
    assert (rules.effect("get_a"), rules.effect("a"), rules.effect("get_a", "write")) == (
        "read",
        "none",
        "write",
    )
    assert rules.is_failure("get_a", "Error: no")
    assert Rules().effect("anything") == "write"
