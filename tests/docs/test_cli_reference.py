"""docs/cli.md and docs/suites.md say all that the commands do, and nothing that they do not."""

import re

import click
import pytest

from replay_engine.consumers import exits
from replay_engine.consumers.cli import COMMANDS, cli
from replay_engine.doctor.findings import CHECKS
from tests.support.needs import ROOT

PAGE = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))
SELECTING = ("run", "consume", "list", "export", "doctor")


def flags_in(*texts):
    return set(re.findall(r"`(--[a-z][a-z-]*)", "".join(texts)))


def options_of(name):
    command = cli.get_command(click.Context(cli), name)
    commands = command.commands.values() if isinstance(command, click.Group) else [command]
    return [p for c in commands for p in c.params if isinstance(p, click.Option) and not p.hidden]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_flag_or_choice_is_missing_and_none_is_made_up(name):
    texts = [SECTIONS[name], SECTIONS["Every command"]]
    texts += [SECTIONS["Selecting runs"]] * (name in SELECTING)
    texts += [SECTIONS["run"]] * (name == "consume")
    options = options_of(name)
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}

    assert flags - flags_in(*texts) == set()
    assert flags_in(SECTIONS[name]) - flags == set()
    assert ("--json" in flags) is (name != "serve")
    choices = {choice for option in options for choice in getattr(option.type, "choices", ())}
    assert [choice for choice in choices if f"{choice}`" not in PAGE] == []
    assert [option.name for option in options if not option.help] == []


def test_every_exit_code_is_explained():
    codes = {value for name, value in vars(exits).items() if name.isupper()}
    assert set(map(int, re.findall(r"^\| (\d+) ", SECTIONS["Exit codes"], re.MULTILINE))) == codes


def test_every_check_of_the_doctor_is_listed_at_its_level():
    page = (ROOT / "docs" / "suites.md").read_text(encoding="utf-8")
    listed = {
        check: level.lower()
        for level, table in re.findall(r"^\| (Fault|Advice) \|(.*?)\n\n", page, re.DOTALL | re.M)
        for check in re.findall(r"^\| `([a-z-]+)`", table, re.MULTILINE)
    }
    assert listed == {name: check.level for name, check in CHECKS.items()}
