"""`replay-engine run`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay_engine.consumers.cli.replay_flags import metrics_options, replay_options
from replay_engine.errors import UsageError

if TYPE_CHECKING:
    from replay_engine.consumers.runner.command import ReplayCommand

_FILE = click.Path(path_type=Path)


@click.command("run")
@replay_options
@click.option("--dry-run", is_flag=True, help="Estimate calls, tokens and cost, and stop.")
@click.option(
    "--break-at",
    metavar="STEP",
    type=click.IntRange(min=1),
    help="Stop in the debugger at this step.",
)
@click.option("--break-on-divergence", is_flag=True, help="Stop in the debugger where it differs.")
@click.option("--follow", is_flag=True, help="Keep going as runs arrive.")
@metrics_options
@click.option("--html", metavar="FILE", type=_FILE, help="Write a self-contained report.")
@click.option("--markdown", metavar="FILE", type=_FILE, help="Write a pull-request comment.")
@click.option("--junit", metavar="FILE", type=_FILE, help="Write a JUnit report.")
def command(
    orders: "ReplayCommand",
    dry_run: bool,
    break_at: int | None,
    break_on_divergence: bool,
    follow: bool,
    metrics_port: int | None,
    metrics_host: str,
    **files: Path | None,
) -> int:
    """Replay recorded runs with a candidate, and report where it decides differently.

    Exits with 0 if no run diverged, 1 if one did, 2 for wrong usage, and 3 if there is no answer.
    """
    from replay_engine.consumers.cli import sessions

    orders = replace(orders, break_at=break_at, break_on_divergence=break_on_divergence)
    for flag, value in (("--group", orders.group), ("--metrics-port", metrics_port)):
        if value is not None and not follow:
            raise UsageError(f"{flag} is for a replay that keeps going. Add --follow.")
    if dry_run:
        if follow:
            raise UsageError("--dry-run estimates the runs that exist now. Drop --follow.")
        return sessions.estimate(orders)
    if follow:
        return sessions.follow(orders, files, metrics_host, metrics_port)
    return sessions.once(orders, files)
