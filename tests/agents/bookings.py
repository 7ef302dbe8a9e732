"""An agent that forgets to notify, its fixes, and what they are tested with. Copied as `app.py`."""

import os
import socket

from replay_engine import agent, current_run, model, tool, track_state

notes = {}


@tool(effect="read")
def get_seat(seat):
    return {"seat": seat, "free": True}


@tool(effect="write")
def book(seat):
    return "booked"


@tool(effect="write")
def notify(seat):
    raise SystemExit("a write really ran")


@agent(name="desk")
def desk(seat):
    return get_seat(seat)["free"] and book(seat)


@agent(name="desk")
def fixed(seat):
    get_seat(seat)
    get_seat(seat % 4 + 1)
    notify(seat)
    return book(seat)


@agent(name="desk")
def careless(seat):
    get_seat(seat)
    notify(seat)
    return seat == 2 or book(seat)


@model(name="stand-in")
def chat(messages):
    return {"role": "assistant", "content": "yes" if "please" in messages[0]["content"] else "no"}


@agent(name="asker")
def blunt(seat):
    return chat([{"role": "user", "content": f"Seat {seat}"}])["content"]


@agent(name="asker")
async def polite(seat):
    return chat([{"role": "user", "content": f"Seat {seat}, please"}])["content"]


def remembering(style):
    @agent(name="chat")
    def turn(user, seat):
        current_run().tag(conversation=user)
        track_state("seats", lambda: notes.get(user, []), lambda new: notes.update({user: new}))
        before = notes.get(user, [])
        notes[user] = [*before, style(seat)]
        return before

    return turn


turn, turn_with_text = remembering(int), remembering(str)


def notify_stub(seat):
    return "sent"


def broken_stub(seat):
    return {}[seat]


def notified(run):
    return any(step.name == "notify" for step in run.steps)


def booked(run):
    return any(step.name == "book" for step in run.steps)


def agreed(run):
    return run.output == "yes"


def raises(run):
    return run.output["no such key"]


def connects(run):
    with socket.socket() as connection:
        return connection.connect(("127.0.0.1", int(os.environ["PORT"]))) is None
