"""`replay-engine diff`."""

from typing import TYPE_CHECKING

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import common
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.options import Compare

_CODES = {"diverged": exits.DIVERGED, "unjudged": exits.NO_ANSWER}


@click.command("diff")
@click.argument("recorded_id", metavar="RUN")
@click.argument("candidate_id", metavar="RUN")
@click.option(
    "--compare",
    type=click.Choice(["exact", "decisions", "effects"]),
    help="What counts.  [default: exact, or as in the replay that made the second run]",
)
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@click.option("--suite", metavar="FILE", help="Look for the runs in this suite.")
@common.json_option
@common.replay_topic_option
@common.common_options
def command(
    settings: Settings,
    recorded_id: str,
    candidate_id: str,
    compare: "Compare | None",
    full: bool,
    suite: str | None,
    as_json: bool,
) -> int:
    """Compare two runs: a recording and a candidate's attempt, or any two recordings.

    The first is taken as the recording. Exits with 1 if the second has diverged from it.
    """
    from replay_engine.consumers.cli.naming import named_runs
    from replay_engine.diffing import diff_runs
    from replay_engine.schemas import codec

    stats = common.reporting()
    recorded, candidate = named_runs(settings, suite, [recorded_id, candidate_id], stats)
    result = diff_runs(recorded, candidate, compare)
    if as_json:
        for event in result.events():
            common.print_json(codec.to_record(event))
    else:
        from replay_engine.consumers.terminal.divergences import print_result
        from replay_engine.consumers.terminal.page import Page
        from replay_engine.consumers.terminal.timeline import print_heading

        page = Page(common.console(), full=full)
        print_heading(page, recorded, "recorded   ")
        print_heading(page, candidate, "candidate  ")
        page.gap()
        print_result(page, result)
        page.finish()
    return exits.worst(_CODES.get(result.verdict, exits.OK), common.exit_code(stats))
