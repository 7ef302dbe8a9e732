"""The fault test's agent and candidate. As a script it records runs from several threads."""

import itertools
import os
import sys
import threading
import time
from pathlib import Path

from replay_engine import agent, current_run, is_replaying, model, tool

THREADS = 4


@model(name="scripted")
def chat(messages):
    return {"role": "assistant", "content": f"Step {len(messages)}."}


@tool(effect="write")
def pay(order: int, amount: int) -> str:
    if is_replaying():
        Path("a-tool-ran").touch()
    time.sleep(0.02)
    return f"paid {order}"


def is_planted(order):
    return order % 10 == 0


def _work(order, amount):
    messages = [{"role": "user", "content": f"order {order}"}]
    for _ in range(2):
        messages.append(chat(messages))
        messages.append({"role": "user", "content": pay(order, amount)})
    return messages[-1]["content"]


_ids = threading.local()


@agent(name="busy")
def work(order: int) -> str:
    _ids.latest = current_run().id
    return _work(order, 10)


@agent(name="busy")
def candidate(order: int) -> str:
    # Slow enough for a kill to find attempts in flight.
    time.sleep(0.02)
    return _work(order, 9999 if is_planted(order) else 10)


def _produce(returned, orders):
    """Notes each run whose agent has returned, and waits while the test's quota is met."""
    while True:
        if len(os.listdir(returned)) >= int(Path("quota").read_text()):
            time.sleep(0.05)
            continue
        work(order := next(orders))
        # A file's name appears whole or not at all, which a line does not if its writer is killed.
        (returned / f"{_ids.latest} {order}").touch()


if __name__ == "__main__":
    path, numbers = Path(sys.argv[1]), itertools.count(os.getpid() * 10_000)
    for _ in range(THREADS):
        threading.Thread(target=_produce, args=(path, numbers)).start()
