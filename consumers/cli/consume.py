"""`replay-engine consume replay` and `replay-engine consume diff`."""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from replay_engine.consumers.cli.replay_flags import metrics_options, replay_options

if TYPE_CHECKING:
    from replay_engine.consumers.runner.command import ReplayCommand


@click.group("consume")
def command() -> None:
    """The two halves of `run`, as long-lived members of a consumer group.

    They are joined only by the replay topic, and take the same flags. Both log JSON lines to
    standard error, and stop cleanly on SIGTERM.
    """


@command.command("replay")
@replay_options
@metrics_options
def replay(orders: "ReplayCommand", metrics_host: str, metrics_port: int | None) -> int:
    """Replay each recorded run as it arrives, and publish the candidate's run.

    The default group is replay-engine.replay. Its committed offsets beat --from-offset.
    """
    from replay_engine.consumers.cli import sessions

    orders = replace(orders, group=orders.group or "replay-engine.replay")
    return sessions.consume_replays(orders, metrics_host, metrics_port)


@command.command("diff")
@replay_options
@metrics_options
def diff(orders: "ReplayCommand", metrics_host: str, metrics_port: int | None) -> int:
    """Diff each candidate's run against its recording, and publish the results.

    The default group is replay-engine.diff. Its committed offsets beat --from-offset, which here
    is an offset in the replay topic. Each candidate's run says how it was replayed, so the flags
    that describe a candidate have no effect. A judge must be named here too.
    """
    from replay_engine.consumers.cli import sessions

    orders = replace(orders, group=orders.group or "replay-engine.diff")
    return sessions.consume_diffs(orders, metrics_host, metrics_port)
