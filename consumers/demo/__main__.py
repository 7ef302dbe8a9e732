"""A sample producer: records runs of the demo's agent to the log that the settings name."""

import time
from itertools import islice

import click

from replay_engine import flush
from replay_engine.consumers.demo.agents import support
from replay_engine.consumers.demo.shop import questions
from replay_engine.consumers.signals import on_signals


@click.command()
@click.option("--every", type=click.FloatRange(0, 60), default=2, help="Seconds between runs.")
@click.option("--runs", type=click.IntRange(min=0), help="Stop after this many.")
def main(every: float, runs: int | None) -> None:
    """Record runs of the sample agent until stopped."""
    with on_signals() as stop:
        for question in islice(questions(), runs):
            support(question)
            time.sleep(every)
            if stop.requested:
                break
    if not flush(5):
        raise SystemExit("Some runs still wait in the spool. `replay-engine ship` delivers them.")


if __name__ == "__main__":
    main()
