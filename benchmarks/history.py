"""`--on-miss history` on a log of 100,000 runs, in which no two runs make the same call.

python -m benchmarks.history [--runs N]
"""

from collections.abc import Iterator
from itertools import islice
from tempfile import TemporaryDirectory

import click

import replay_engine
from benchmarks.large_log import look_up, recorded_events
from benchmarks.scale import measure
from replay_engine.clock import new_id
from replay_engine.log import open_log
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import Settings

CALLS, REPLAYED = 3, 100


def _borrower(misses: int) -> object:
    def clerk(orders: int) -> None:
        for order in range(misses):
            look_up(CALLS * REPLAYED + order)

    return replay_engine.agent(name="clerk")(clerk)


few, many = _borrower(1), _borrower(201)


def _events(runs: int) -> Iterator[TraceEvent]:
    template = recorded_events()
    for number in range(runs):
        run_id = new_id()
        for event in template:
            own = {"run_id": run_id}
            if event.kind == "call":
                own["payload"] = f'{{"order":{CALLS * number + event.step - 1}}}'
            yield event.model_copy(update=own)


@click.command(help=__doc__)
@click.option("--runs", default=100_000, type=click.IntRange(1000))
def main(runs: int) -> None:
    with TemporaryDirectory() as folder:
        settings, events = Settings(log=f"{folder}/log.db"), _events(runs)
        with open_log(settings, create=True) as log:
            while batch := list(islice(events, 4000)):
                log.append(settings.topic, batch)
        flags = ("--limit", str(REPLAYED), "--on-miss", "history", "--compare", "effects")
        (short, megabytes), (long, _) = (
            measure(settings, "run", "--agent", f"benchmarks.history:{name}", *flags)
            for name in ("few", "many")
        )
    print(f"{runs:,} runs, {CALLS * runs:,} distinct calls: {short:.0f} s, peak {megabytes:.0f} MB")
    print(f"with {200 * REPLAYED:,} more misses, each borrowed from another run: {long:.0f} s")


if __name__ == "__main__":
    main()
