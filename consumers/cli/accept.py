"""`replay-engine accept`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.consumers.text import one_line, short_id
from replay_engine.settings import Settings


@click.command("accept")
@click.option(
    "--suite",
    metavar="FILE",
    required=True,
    type=click.Path(path_type=Path),
    help="The suite to renew.",
)
@click.option(
    "--replay",
    "--replay-id",
    "replay_id",
    metavar="ID",
    help="The replay to accept.  [default: the suite's latest]",
)
@click.option("--run", "runs", metavar="ID", multiple=True, help="Only this run. Repeatable.")
@click.option(
    "--allow-substituted",
    is_flag=True,
    help="Take answers from stubs and history, with their labels.",
)
@flags.json_option
@flags.replay_topic_option
@flags.results_topic_option
@flags.common_options
def command(
    settings: Settings,
    suite: Path,
    replay_id: str | None,
    runs: tuple[str, ...],
    allow_substituted: bool,
    as_json: bool,
) -> int:
    """Make a replay's candidate runs the new baseline of a suite.

    Use it after `run --suite FILE --mode live`, when the change that it found was intended. A run
    is refused, and keeps its baseline, if it is incomplete, used a substituted answer, or holds a
    model's answer to another request.
    """
    from replay_engine.log import open_log
    from replay_engine.suites.accept import accept_replay

    stats = output.read_stats()
    with open_log(settings) as log:
        results = accept_replay(
            suite,
            log,
            settings,
            stats,
            replay_id=replay_id,
            fragments=runs,
            allow_substituted=allow_substituted,
        )
    counts = Counter(result.outcome for result in results)
    if as_json:
        for result in results:
            output.print_json(asdict(result))
    else:
        from replay_engine.consumers.terminal.printer import Printer

        printer = Printer(output.console())
        for result in results:
            if result.outcome != "unchanged":
                style = "red" if result.outcome == "refused" else "green"
                label = (result.outcome.ljust(10), style)
                printer.row([label, f"{short_id(result.id)}  "], result.reason or "", lines=6)
        totals = ", ".join(f"{counts[o]:,} {o}" for o in ("accepted", "unchanged", "refused"))
        printer.line(f"{suite}, from the replay {one_line(results[0].replay_id)}: {totals}.")
    return exits.worst(exits.NO_ANSWER if counts["refused"] else exits.OK, output.exit_code(stats))
