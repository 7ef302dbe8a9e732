"""A small agent that needs no SDK, and candidates that misbehave on order 2 in every way."""

import asyncio
import os
import re
import signal
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from replay_engine import agent, is_replaying, model, tool

state = {}


def note(word):
    with open("notes.log", "a") as file:
        file.write(f"{word}\n")


@model(name="scripted")
def chat(messages):
    if is_replaying():
        note("asked")
    return {"role": "assistant", "content": f"Looking at {messages[-1]['content']}."}


@tool(effect="write")
def refund(order: int, amount: object) -> str:
    if is_replaying():
        note("refunded")
    return f"refunded {order}"


def _ask(order, prompt="Be kind."):
    chat([{"role": "system", "content": prompt}, {"role": "user", "content": f"order {order}"}])


def _serve(order, amount=10, prompt="Be kind."):
    _ask(order, prompt)
    return refund(order, amount)


@agent(name="desk")
def serve(order: int) -> str:
    return _serve(order)


@agent(name="other")
def other(order: int) -> str:
    return _serve(order)


@agent(name="desk")
def generous(order: int) -> str:
    return _serve(order, 9999 if order % 2 == 0 else 10)


@agent(name="desk")
def terse(order: int) -> str:
    return _serve(order, prompt="Be brief.")


@agent(name="desk")
def hostile(order: int) -> str:
    return _serve(order, "[red]x[/red]", prompt="\x1b[2J[bold]wiped\x07")


def wrapper(order):
    return serve(order)


def _on_order_2(action):
    @agent(name="desk")
    def candidate(order: int) -> str:
        _ask(order)
        if order == 2:
            action()
        return refund(order, 10)

    return candidate


def _wait_at_gate():
    note(f"waiting {os.getpid()}")
    while not Path("gate").exists():
        time.sleep(0.02)


def _be_killed_once():
    if not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


raises = _on_order_2(lambda: 1 / 0)
exits = _on_order_2(lambda: os._exit(7))
sleeps = _on_order_2(lambda: time.sleep(600))
spins = _on_order_2(lambda: re.match(r"(a+)+$", "a" * 80 + "b"))
prints = _on_order_2(lambda: (print("chatter"), os.write(1, b"more chatter\n")))
gated = _on_order_2(_wait_at_gate)
killed_once = _on_order_2(_be_killed_once)


@agent(name="desk")
def in_company(order: int) -> str:
    """Goes on only when four runs are in this process at once."""
    note(f"pid {os.getpid()}")
    state[order] = True
    while len(state) < 4:
        time.sleep(0.01)
    return _serve(order)


@agent(name="desk")
def exits_in_company(order: int) -> str:
    if order == 2:
        time.sleep(0.1)
        os._exit(7)
    time.sleep(0.2)
    return _serve(order)


@agent(name="desk")
async def blocks_the_loop(order: int) -> str:
    await asyncio.sleep(0.01 if order == 2 else 0.1)
    if order == 2:
        time.sleep(600)
    return _serve(order)


@contextmanager
def lifespan():
    note("entered")
    state["ready"] = True
    yield
    note("left")


@asynccontextmanager
async def async_lifespan():
    with lifespan():
        state["loop"] = asyncio.get_running_loop()
        yield


app = "the application"


@asynccontextmanager
async def asgi_lifespan(application):
    assert application is app
    async with async_lifespan():
        yield


@contextmanager
def broken_lifespan():
    raise KeyError("DATABASE_URL")
    yield


@agent(name="desk")
def needs_setup(order: int) -> str:
    assert state["ready"]
    return _serve(order)


@agent(name="desk")
async def needs_loop(order: int) -> str:
    assert state["loop"] is asyncio.get_running_loop()
    return _serve(order)


def returns_a_coroutine(order):
    return needs_loop(order)


def same_meaning(recorded, candidate):
    return True
