"""`replay-engine results`."""

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.errors import LogError, UsageError
from replay_engine.settings import Settings

_POLL_S = 0.2


@click.command("results")
@click.option("--replay", metavar="ID", help="Only this replay; a unique prefix or suffix will do.")
@click.option("--follow", is_flag=True, help="Keep printing as results arrive.")
@flags.results_topic_option
@flags.json_option
@flags.common_options
def command(settings: Settings, replay: str | None, follow: bool, as_json: bool) -> int:
    """Print the result events that stand: one verdict for each run of a replay.

    Repeats, and attempts that a later one has replaced, are left out.
    """
    from contextlib import closing

    from replay_engine.consumers.signals import on_signals
    from replay_engine.consumers.terminal.verdicts import ResultPrinter
    from replay_engine.log import open_log
    from replay_engine.results.reader import ResultReader, resolve_replay
    from replay_engine.store.records import ReadStats

    topic, stats, printer = settings.results_topic, output.read_stats(), ResultPrinter(as_json)
    with open_log(settings) as log:
        if follow and topic == Settings().results_topic:
            log.create(topic)
        held = log.spans(topic)
        reader = ResultReader(topic, replay, stats)
        printer.print(reader.read(log.read(topic, held)))
        if replay is not None and replay not in reader.replay_ids:
            try:
                whole = resolve_replay(reader.replay_ids, replay)
            except UsageError:
                if not follow:  # Otherwise it may be a replay that is yet to begin.
                    raise
            else:
                reader = ResultReader(topic, whole, ReadStats.quiet())
                printer.print(reader.read(log.read(topic, held)))
        elif not reader.replay_ids and not follow:
            output.warn(f"There are no results in {topic!r} yet. `replay-engine run` makes some.")
        if not follow:
            return output.exit_code(stats)
        ends = {partition: span.stop for partition, span in held.items()}
        with closing(log.subscribe(topic, ends, None)) as subscription, on_signals() as stop:
            while not stop.requested:
                records = subscription.poll(_POLL_S)
                printer.print(reader.read(records))
                try:
                    if not records:
                        subscription.lag()  # To `poll`, an outage looks like a quiet topic.
                except LogError as error:
                    output.warn(f"{error} Still waiting for results.")
    return exits.OK
