"""`replay-engine list`."""

from contextlib import closing

import click

from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings


@click.command("list")
@flags.search_options
@flags.json_option
@flags.common_options
def command(settings: Settings, selection: Selection, as_json: bool) -> int:
    """List recorded runs, oldest first.

    A run is listed if it meets every condition given. Any other command takes the ids as shown.
    """
    from replay_engine.log import is_kafka
    from replay_engine.store.reader import select_runs

    stats = output.read_stats()
    with closing(select_runs(settings, selection, stats)) as runs:
        if as_json:
            from replay_engine.consumers.documents import entry_document

            for run in runs:
                output.print_json(entry_document(run))
        else:
            from replay_engine.consumers.terminal.run_table import table

            # Kafka can seek to a whole id, but has to scan for the end of one.
            whole_ids = is_kafka(settings.log) and selection.suite is None
            line = None
            for line in table(runs, output.width(), whole_ids=whole_ids):
                click.echo(line)
            if line is None:
                source = selection.suite or f"the topic {settings.topic!r}"
                output.warn(f"No run in {source} matches.")
    return output.exit_code(stats)
