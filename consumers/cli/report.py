"""`replay-engine report`."""

import click

from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.errors import LogError, UnknownTopicError
from replay_engine.settings import Settings


@click.command("report")
@click.option(
    "--replay",
    "--replay-id",
    "replay",
    metavar="ID",
    help="The replay; a unique prefix or suffix is enough.  [default: the latest]",
)
@click.option("--html", metavar="FILE", help="Write one self-contained page.")
@click.option("--markdown", metavar="FILE", help="Write a pull-request comment.")
@click.option("--junit", metavar="FILE", help="Write a test case for each run.")
@click.option("--demo", is_flag=True, help="Read the topics that `replay-engine demo` writes.")
@flags.json_option
@flags.replay_topic_option
@flags.results_topic_option
@flags.common_options
def command(
    settings: Settings, replay: str | None, demo: bool, as_json: bool, **targets: str | None
) -> None:
    """Write a replay as HTML, Markdown or JUnit.

    With no file named, it prints the Markdown, or with --json the replay's summary.
    """
    from replay_engine.consumers import reports
    from replay_engine.consumers.demo import demo_settings
    from replay_engine.consumers.reports.markdown import markdown_report
    from replay_engine.log import open_log
    from replay_engine.results.reader import find_replay

    reports.check_paths(**targets)
    settings = demo_settings(settings) if demo else settings
    with open_log(settings) as log:
        try:
            replay_id = find_replay(log, settings.results_topic, replay)
        except UnknownTopicError as error:
            raise LogError(f"{error} `replay-engine run` makes a replay to report on.") from None
        data = reports.read_report_data(log, settings, replay_id, output.read_stats())
        if not data.replay.ended:
            output.warn(f"The replay {replay_id} has not ended. This is what there is so far.")
        reports.write_reports(data, **targets)
        if as_json:
            output.print_events(data.replay.summary())
        elif not any(targets.values()):
            click.echo(markdown_report(data), nl=False)
