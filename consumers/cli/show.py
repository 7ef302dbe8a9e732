"""`replay-engine show`."""

import click

from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.settings import Settings


@click.command("show")
@click.argument("run_id", metavar="RUN")
@click.option("--at", metavar="STEP", type=int, help="Show the state as this step began.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--suite", metavar="FILE", help="Look for the run in this suite.")
@flags.json_option
@flags.replay_topic_option
@flags.common_options
def command(
    settings: Settings, run_id: str, at: int | None, full: bool, suite: str | None, as_json: bool
) -> int:
    """Show a run's timeline, or its state at one step.

    RUN is the id of a recorded run or of a candidate's attempt, or a unique prefix or suffix of it.
    """
    from replay_engine.consumers.cli.lookup import named_run
    from replay_engine.runs.snapshot import snapshot_at

    stats = output.read_stats()
    run = named_run(settings, suite, run_id, stats)
    snapshot = None if at is None else snapshot_at(run, at)
    if as_json:
        from replay_engine.consumers.documents import run_document, snapshot_document

        output.print_json(snapshot_document(run, snapshot) if snapshot else run_document(run))
    else:
        from replay_engine.consumers.terminal.printer import Printer
        from replay_engine.consumers.terminal.timeline import print_state, print_timeline

        printer = Printer(output.console(), full=full)
        if snapshot:
            print_state(printer, run, snapshot)
        else:
            print_timeline(printer, run)
        printer.finish()
    return output.exit_code(stats)
