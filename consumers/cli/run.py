"""`replay-engine run`."""

import shlex
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.logs import logging_as
from replay_engine.consumers.terminal import output
from replay_engine.errors import UsageError
from replay_engine.plural import counted

if TYPE_CHECKING:
    from replay_engine.consumers.runner.command import ReplayCommand

_FILE = click.Path(path_type=Path)


@click.command("run")
@flags.replay_options
@click.option("--dry-run", is_flag=True, help="Estimate calls, tokens and cost, and stop.")
@click.option(
    "--break-at",
    metavar="STEP",
    type=click.IntRange(min=1),
    help="Stop in the debugger at this step.",
)
@click.option("--break-on-divergence", is_flag=True, help="Stop in the debugger where it differs.")
@click.option("--follow", is_flag=True, help="Keep going as runs arrive.")
@flags.metrics_options
@click.option("--html", metavar="FILE", type=_FILE, help="Write a self-contained report.")
@click.option("--markdown", metavar="FILE", type=_FILE, help="Write a pull-request comment.")
@click.option("--junit", metavar="FILE", type=_FILE, help="Write a JUnit report.")
def command(replay: "ReplayCommand", dry_run: bool, follow: bool, **files: Path | None) -> int:
    """Replay recorded runs with a candidate, and report where it decides differently.

    Exits with 0 if no run diverged, 1 if one did, 2 for wrong usage, and 3 if there is no answer.
    With --gate checks it exits with 1 only if a check got worse.
    """
    for flag, value in (("--group", replay.group), ("--metrics-port", replay.metrics_port)):
        if value is not None and not follow:
            raise UsageError(f"{flag} is for a replay that keeps going. Add --follow.")
    if dry_run and follow:
        raise UsageError("--dry-run estimates the runs that exist now. Drop --follow.")
    return _estimate(replay) if dry_run else run_replay(replace(replay, continuous=follow), **files)


def run_replay(replay: "ReplayCommand", **files: Path | None) -> int:
    """Shows the replay as it goes, then prints its report, writes `files` and returns the code."""
    from replay_engine.consumers import reports
    from replay_engine.consumers.runner.session import open_session
    from replay_engine.consumers.terminal.progress import ReplayDisplay
    from replay_engine.results.answers import exit_code

    reports.check_paths(**files)
    with logging_as("text", debug=replay.debug), open_session(replay) as session:
        with closing(
            ReplayDisplay(session.command, log_kept=not session.log_is_temporary)
        ) as display:
            summary, published, signal = session.replay(display)
        if signal is not None and not replay.continuous:
            resume = f" To go on, add --replay-id {shlex.quote(summary.replay_id)}"
            stopped = f"Stopped after {counted(summary.runs, 'run')}."
            output.warn(stopped if session.log_is_temporary else stopped + resume)
            return 128 + signal
        if any(files.values()) and (summary.runs or not replay.continuous):
            settings = session.command.settings
            data = reports.read_report_data(session.log, settings, summary.replay_id)
            reports.write_reports(data, **files)
        if published or (summary.runs and not replay.as_json):
            display.print_summary(summary)
        strict, gate = replay.options.require_safe, replay.options.gate
        code = exit_code(summary, require_safe=strict, gate=gate) if signal is None else exits.OK
        return exits.worst(code, session.runner.report_stop()) if replay.continuous else code


def _estimate(replay: "ReplayCommand") -> int:
    from replay_engine.consumers.runner.survey import estimate_replay

    stats = output.read_stats()
    estimate, selects_runs = estimate_replay(replay, stats, output.warn)
    if replay.as_json:
        output.print_json({"kind": "estimate", **asdict(estimate)})
    else:
        click.echo(estimate.sentence())
    return output.exit_code(stats) if selects_runs else exits.NO_ANSWER
