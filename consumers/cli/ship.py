"""`replay-engine ship`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from replay_engine.consumers import exits
from replay_engine.consumers.cli import flags
from replay_engine.consumers.terminal import output
from replay_engine.consumers.text import safe
from replay_engine.errors import UsageError
from replay_engine.plural import counted
from replay_engine.settings import Settings

if TYPE_CHECKING:
    from replay_engine.log.spool.spool import SpoolStatus

_PAUSE_S = 1.0
_ROUND_S = 4.0


@click.command("ship")
@click.option("--spool", metavar="FOLDER", help="The spool.  [default: .replay-engine/spool]")
@click.option(
    "--timeout",
    metavar="S",
    type=flags.SECONDS,
    default=8,
    help="Give up after S seconds without progress.  [default: 8]",
)
@click.option("--follow", is_flag=True, help="Keep delivering, as a sidecar does.")
@flags.metrics_options
@flags.json_option
@flags.common_options
def command(
    settings: Settings,
    timeout: float,
    follow: bool,
    metrics_port: int | None,
    metrics_host: str,
    as_json: bool,
) -> int:
    """Deliver the events that recording processes have left in the spool.

    Each goes to the cluster that it was recorded for. Exits with 3 if any is left.
    """
    from replay_engine.log import ship

    if follow:
        return _keep_shipping(settings, min(timeout, _ROUND_S), metrics_host, metrics_port)
    if metrics_port is not None:
        raise UsageError("--metrics-port is for a shipper that keeps going. Add --follow.")
    status = ship(settings, timeout)
    if as_json:
        output.print_json({**asdict(status), "events": status.events})
    elif status.delivered or status.events or status.set_aside:
        click.echo(f"Delivered {counted(status.delivered, 'event')}.")
    else:
        click.echo(f"Nothing waits in {safe(status.path)}.")
    for problem in _problems(status):
        output.warn(problem)
    return exits.NO_ANSWER if status.events or status.set_aside else exits.OK


def _problems(status: "SpoolStatus") -> list[str]:
    problems = [
        f"Still waiting for {backlog.log}: {counted(backlog.events, 'event')}. "
        f"{backlog.error or 'Another process may be delivering them.'} Nothing is lost."
        for backlog in status.backlogs
    ]
    problems += [
        f"Set aside: {counted(group.events, 'event')} for {group.topic!r}. {group.reason}"
        for group in status.set_aside
    ]
    if status.dropped_runs:
        runs = counted(status.dropped_runs, "run")
        problems.append(f"Dropped while the spool was full: {runs}. See spool_limit_mb.")
    return problems


def _keep_shipping(settings: Settings, timeout: float, host: str, port: int | None) -> int:
    import logging
    import time
    from contextlib import ExitStack, closing

    from replay_engine.consumers.logs import logging_as
    from replay_engine.consumers.metrics import SpoolCollector, metrics_server
    from replay_engine.consumers.signals import on_signals
    from replay_engine.log.spool.shipper import ship_in_rounds

    logger = logging.getLogger(__name__)
    with ExitStack() as stack:
        stack.enter_context(logging_as("json"))
        if port is not None:
            stack.enter_context(metrics_server(SpoolCollector(settings), host, port))
        stop = stack.enter_context(on_signals())
        logger.info("shipping", extra={"spool": settings.spool})
        reported: list[str] = []
        # Only the first round retries events that the broker has refused.
        rounds = stack.enter_context(closing(ship_in_rounds(settings, timeout)))
        while True:
            last = stop.requested
            status = next(rounds)
            if status.delivered:
                logger.info("delivered", extra={"events": status.delivered})
            for problem in (problems := _problems(status)):
                if problem not in reported:
                    logger.warning(problem)
            reported = problems
            if last:
                break
            time.sleep(0 if stop.requested else _PAUSE_S)
    return exits.OK
