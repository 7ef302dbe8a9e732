"""`replay-engine export`."""

from dataclasses import asdict
from pathlib import Path

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.consumers.text import safe
from replay_engine.errors import UsageError
from replay_engine.plural import counted
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings


@click.command("export")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--sample",
    metavar="N",
    type=click.IntRange(min=1),
    help="Take only healthy runs, until the suite has N for each distinct tool sequence.",
)
@click.option("--replace", is_flag=True, help="Drop the runs that FILE holds already.")
@flags.search_options
@flags.json_option
@flags.common_options
def command(
    settings: Settings,
    selection: Selection,
    file: Path,
    sample: int | None,
    replace: bool,
    as_json: bool,
) -> int:
    """Write the selected runs, whole, to a suite file that can be committed.

    If FILE is a suite already, the runs are added to it.
    """
    from replay_engine.suites.export import export_runs

    if str(file) == "-":
        raise UsageError("A suite cannot go to standard output. Name a file, such as suite.avro.")
    stats = output.read_stats()
    done = export_runs(file, settings, selection, stats, sample=sample, replace=replace)
    code = output.exit_code(stats)
    if not done.selected:
        output.warn(f"No run was selected, so {file} was not written.")
        return exits.NO_ANSWER
    if as_json:
        output.print_json({"file": str(file), **asdict(done)})
    else:
        covering = ""
        if done.sequences is not None:
            verb = "covers" if done.runs == 1 else "cover"
            covering = f", which {verb} {counted(done.sequences, 'tool sequence')}"
        click.echo(
            f"Added {counted(done.added, 'run')} to {safe(str(file))}. "
            f"It holds {counted(done.runs, 'run')}{covering}."
        )
    if done.incomplete:
        output.warn(
            f"Incomplete, and so unjudged in every replay: {counted(done.incomplete, 'run')}"
            " of those added. Select with --status to leave such runs out."
        )
    return code
