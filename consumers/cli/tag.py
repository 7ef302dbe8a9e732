"""`replay-engine tag`."""

import click

from replay_engine.clock import now_us
from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.consumers.text import one_line
from replay_engine.runs.selection import parse_tags
from replay_engine.settings import Settings


@click.command("tag")
@click.argument("run_id", metavar="RUN")
@click.argument("pairs", metavar="K=V...", nargs=-1, required=True)
@flags.json_option
@flags.common_options
def command(settings: Settings, run_id: str, pairs: tuple[str, ...], as_json: bool) -> int:
    """Label a recorded run, so that --tag selects it.

    The tags are appended to the log, and the latest value of each wins.
    """
    from replay_engine.log import open_log
    from replay_engine.redaction import redactor_for
    from replay_engine.schemas.trace import UNSEQUENCED, Tagged
    from replay_engine.store.reader import find_run

    tags = parse_tags(pairs)
    stats = output.read_stats()
    with open_log(settings) as log:
        run = find_run(log, settings.topic, run_id, settings.rules, stats)
        # These tags must win even if an earlier one came from a clock that runs ahead.
        earlier = (event.timestamp_us + 1 for event in run.events if event.seq == UNSEQUENCED)
        at = max([now_us(), *earlier])
        event = Tagged(run_id=run.id, seq=UNSEQUENCED, timestamp_us=at, tags=tags)
        if redactor := redactor_for(settings):
            event = redactor.event(event)
        log.append(settings.topic, [event])
    if as_json:
        output.print_json({"id": run.id, "tags": {**run.tags, **event.tags}})
    else:
        given = " ".join(f"{key}={value}" for key, value in event.tags.items())
        click.echo(f"Tagged {one_line(run.id)} with {one_line(given)}.")
    return output.exit_code(stats)
