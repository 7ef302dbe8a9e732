"""`replay-engine consume replay` and `replay-engine consume diff`."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from replay_engine.consumers.cli import flags
from replay_engine.consumers.logs import logging_as
from replay_engine.consumers.terminal import output

if TYPE_CHECKING:
    from replay_engine.consumers.runner.command import ReplayCommand

_log = logging.getLogger(__name__)


@click.group("consume")
def command() -> None:
    """The two halves of `run`, as long-lived members of a consumer group.

    They are joined only by the replay topic, and take the same flags. Both log JSON lines to
    standard error, and stop cleanly on SIGTERM.
    """


@command.command("replay")
@flags.replay_options
@flags.metrics_options
def consume_replay(replay: "ReplayCommand") -> int:
    """Replay each recorded run as it arrives, and publish the candidate's run.

    The default group is replay-engine.replay. Its committed offsets beat --from-offset.
    """
    from replay_engine.consumers.runner.session import open_session

    replay = replace(replay, continuous=True, group=replay.group or "replay-engine.replay")
    with logging_as("json", debug=replay.debug), open_session(replay) as session:
        session.subscribe_to_runs()
        return session.consume()


@command.command("diff")
@flags.replay_options
@flags.metrics_options
def consume_diff(replay: "ReplayCommand") -> int:
    """Diff each candidate's run against its recording, and publish the results.

    The default group is replay-engine.diff. Its committed offsets beat --from-offset, which here
    is an offset in the replay topic. Each candidate's run says how it was replayed, so the flags
    that describe a candidate have no effect. A judge must be named here too.
    """
    from replay_engine.consumers.runner.session import open_session
    from replay_engine.schemas.results import ResultEvent

    def show(event: ResultEvent) -> None:
        if replay.as_json:
            output.print_events(event)
        if event.kind == "verdict":
            fields = ("replay_id", "run_id", "attempt_id", "verdict", "reason")
            _log.info("verdict", extra={name: getattr(event, name) for name in fields})

    replay = replace(replay, continuous=True, group=replay.group or "replay-engine.diff")
    with logging_as("json", debug=replay.debug), open_session(replay, workers=False) as session:
        start, only = replay.selection.from_offset, replay.replay_id
        session.subscribe_to_attempts(start, replay.group, lambda found: only in (None, found))
        return session.consume(show)
