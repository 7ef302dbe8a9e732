"""How much later a stream's first token arrives while it is recorded. The target is 1 ms."""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from openai import OpenAI

from benchmarks.tool_loop import converse, read_page, served
from replay_engine import agent, configure, flush

# Short turns, so that both sides of a difference are measured under the same load.
CALLS, ROUNDS = 3, 150


def waits(client: OpenAI, messages: list[Any]) -> list[float]:
    seconds = []
    for _ in range(CALLS):
        started = time.perf_counter()
        with client.chat.completions.create(model="m", messages=messages, stream=True) as stream:
            next(iter(stream))
            seconds.append(time.perf_counter() - started)
            list(stream)
    return seconds


def main() -> int:
    worst = 0.0
    with served() as url, tempfile.TemporaryDirectory() as folder:
        configure(log=Path(folder, "log.db"), strict=True)
        client = OpenAI(base_url=url, api_key="none")
        recorded = agent(omit=["client", "messages"])(waits)
        for turns in (0, 20, 200):
            messages = converse(client, turns, read_page)
            rounds = [
                statistics.median(recorded(client, messages))
                - statistics.median(waits(client, messages))
                for _ in range(ROUNDS)
            ]
            added = statistics.median(rounds) * 1000
            print(f"after {turns:3} turns: {added:+.2f} ms")
            worst = max(worst, added)
        flush()
    return worst >= 1


if __name__ == "__main__":
    sys.exit(main())
