"""The command line on a log of 10,000 runs and on one of 100,000.

python -m benchmarks.scale [--kafka] [--runs N]
"""

import os
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.large_log import AGENT, broker_url, fill
from replay_engine.clock import new_id
from replay_engine.settings import Settings

# A child's peak memory starts from its parent's, so a small process in between measures it.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(settings: Settings, *arguments: str) -> tuple[float, float]:
    """The seconds that a command takes, and the megabytes of its largest process."""
    command = [str(Path(sys.executable).with_name("replay-engine")), *arguments]
    topics = {"TOPIC": "", "REPLAY_TOPIC": "-replays", "RESULTS_TOPIC": "-results"}
    environment = {f"REPLAY_ENGINE_{name}": settings.topic + end for name, end in topics.items()}
    started = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-Sc", _PEAK, *command, "--log", settings.log],
        env=os.environ | environment,
    )
    return time.perf_counter() - started, int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


@click.command()
@click.option("--kafka", is_flag=True, help="Use Apache Kafka and not the embedded log.")
@click.option("--runs", default=100_000, help="The size of the larger log.")
def main(kafka: bool, runs: int) -> None:
    per_run = []
    with TemporaryDirectory() as folder, broker_url() if kafka else nullcontext() as url:
        for count in (runs // 10, runs):
            settings = Settings(log=url or f"{folder}/{count}.db", topic=f"bench-{new_id()}")
            ids = fill(settings, count)
            show = min(measure(settings, "show", ids[count // 2])[0] for _ in range(3))
            page = min(measure(settings, "list", "--limit", "20")[0] for _ in range(3))
            seconds, megabytes = measure(settings, "run", "--agent", AGENT)
            per_run.append(seconds / count)
            print(
                f"{count:>7,} runs: show {show:.2f} s, first page of list {page:.2f} s; "
                f"run {1000 * per_run[-1]:.2f} ms a run, peak {megabytes:.0f} MB"
            )
    growth = per_run[1] / per_run[0] - 1
    print(f"the time per run grows by {growth:.0%} (targets: 20%, 300 MB, 1 s for show and list)")
    sys.exit(growth >= 0.2 or megabytes >= 300 or max(show, page) >= 1)


if __name__ == "__main__":
    main()
