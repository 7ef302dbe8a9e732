"""Flags that several commands take. Each decorator hands its flags over as one object."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click

from replay_engine.errors import UsageError
from replay_engine.runs.selection import STATUSES, Selection, parse_tags, parse_time
from replay_engine.settings import load_settings

Callback: TypeAlias = Callable[..., Any]

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write JSON Lines to standard output."
)
replay_topic_option = click.option(
    "--replay-topic", metavar="NAME", help="The topic of candidate runs.  [default: replays]"
)
results_topic_option = click.option(
    "--results-topic", metavar="NAME", help="The topic of result events.  [default: results]"
)

_COMMON = (
    click.option(
        "--log",
        metavar="FILE|URL",
        help="A log file, or kafka://HOST:PORT.  [default: .replay-engine/log.db]",
    ),
    click.option("--bootstrap-servers", metavar="HOST:PORT,...", help="Short for --log kafka://…"),
    click.option("--kafka-config", metavar="FILE", help="Client properties, such as TLS and SASL."),
    click.option("--schema-registry", metavar="URL", help="A Confluent-compatible registry."),
    click.option("--topic", metavar="NAME", help="The topic of recorded runs.  [default: traces]"),
    click.option("--config", metavar="FILE", help="Settings, in place of pyproject.toml."),
)
_SETTINGS = (
    *("log", "kafka_config", "schema_registry", "topic"),
    *("replay_topic", "results_topic", "agent", "setup", "spool"),
)

_SELECTING = (
    click.option("--name", metavar="NAME", help="Runs of this agent."),
    click.option(
        "--run",
        "runs",
        metavar="ID",
        multiple=True,
        help="This run; a unique prefix or suffix is enough. Repeatable.",
    ),
    click.option("--suite", metavar="FILE", help="Read a suite file in place of the log."),
    click.option(
        "--from-offset",
        metavar="[SPEC]",
        is_flag=False,
        flag_value="earliest",
        help="Runs that start at or after: earliest (the default), latest, 120, or 0:120,1:98.",
    ),
    click.option("--since", metavar="TIME", help="Runs begun since: 2h, 7d, 2026-03-01T09:00."),
    click.option("--until", metavar="TIME", help="Runs begun before this time."),
    click.option("--tag", "tags", metavar="K=V", multiple=True, help="With this tag. Repeatable."),
    click.option("--status", type=click.Choice(STATUSES), help="With this status."),
    click.option("--tool", metavar="NAME", help="Runs that called this tool; * is a wildcard."),
    click.option("--text", metavar="TEXT", help="Runs that hold this text, in any case."),
    click.option("--limit", metavar="N", type=click.IntRange(min=0), help="At most N runs."),
)
_BY_MODEL = click.option(
    "--model",
    "used_model",
    metavar="NAME",
    help="Runs that asked for, or were served, this model; * is a wildcard.",
)


def common_options(callback: Callback) -> Callback:
    """Adds the flags of every command, and passes `settings`.

    A command's own `--replay-topic`, `--results-topic`, `--agent`, `--setup` and `--spool` end
    up in `settings` too, and are not passed separately.
    """

    @functools.wraps(callback)
    def with_settings(config: str | None, bootstrap_servers: str | None, **flags: Any) -> Any:
        given = {name: flags.pop(name, None) for name in _SETTINGS}
        if bootstrap_servers is not None:
            if given["log"] is not None:
                raise UsageError("Give either --log or --bootstrap-servers, not both.")
            given["log"] = "kafka://" + bootstrap_servers.removeprefix("kafka://")
        return callback(settings=load_settings(config, **given), **flags)

    return add_options(_COMMON, with_settings)


def selection_options(callback: Callback) -> Callback:
    """Adds the flags that select runs, and passes `selection`."""
    return add_options(_SELECTING, _passing_selection(callback))


def search_options(callback: Callback) -> Callback:
    """`selection_options` and `--model`, for commands in which that means nothing else."""
    return add_options(
        (*_SELECTING[:-2], _BY_MODEL, *_SELECTING[-2:]), _passing_selection(callback)
    )


def _passing_selection(callback: Callback) -> Callback:
    @functools.wraps(callback)
    def with_selection(**flags: Any) -> Any:
        suite = flags.pop("suite")
        selection = Selection(
            suite=None if suite is None else Path(suite),
            since_us=parse_time(flags.pop("since"), "--since"),
            until_us=parse_time(flags.pop("until"), "--until"),
            tags=parse_tags(flags.pop("tags")),
            model=flags.pop("used_model", None),
            **{
                name: flags.pop(name)
                for name in ("name", "runs", "from_offset", "status", "tool", "text", "limit")
            },
        )
        return callback(selection=selection, **flags)

    return with_selection


def add_options(options: Sequence[Callable[[Callback], Callback]], callback: Callback) -> Callback:
    for option in reversed(options):
        callback = option(callback)
    return callback
