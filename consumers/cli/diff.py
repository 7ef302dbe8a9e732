"""`replay-engine diff`."""

from typing import get_args

import click

from replay_engine.choices import Compare
from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.settings import Settings

_CODES = {"diverged": exits.DIVERGED, "unjudged": exits.NO_ANSWER}


@click.command("diff")
@click.argument("recorded_id", metavar="RUN")
@click.argument("candidate_id", metavar="RUN")
@click.option(
    "--compare",
    type=click.Choice(get_args(Compare)),
    help="What counts.  [default: exact, or as in the replay that made the second run]",
)
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--suite", metavar="FILE", help="Look for the runs in this suite.")
@flags.json_option
@flags.replay_topic_option
@flags.common_options
def command(
    settings: Settings,
    recorded_id: str,
    candidate_id: str,
    compare: Compare | None,
    full: bool,
    suite: str | None,
    as_json: bool,
) -> int:
    """Compare two runs: a recording and a candidate's attempt, or any two recordings.

    The first is taken as the recording. Exits with 1 if the second has diverged from it.
    """
    from replay_engine.consumers.cli.lookup import named_run
    from replay_engine.diffing.verdicts import diff_runs

    stats = output.read_stats()
    recorded = named_run(settings, suite, recorded_id, stats)
    candidate = named_run(settings, suite, candidate_id, stats)
    result = diff_runs(recorded, candidate, compare)
    if as_json:
        output.print_events(*result.events())
    else:
        from replay_engine.consumers.terminal.printer import Printer
        from replay_engine.consumers.terminal.timeline import print_heading
        from replay_engine.consumers.terminal.verdicts import print_result

        printer = Printer(output.console(), full=full)
        print_heading(printer, recorded, "recorded   ")
        print_heading(printer, candidate, "candidate  ")
        printer.gap()
        print_result(printer, result)
        printer.finish()
    return exits.worst(_CODES.get(result.verdict, exits.OK), output.exit_code(stats))
