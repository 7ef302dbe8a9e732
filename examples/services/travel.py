"""A travel desk with a guardrail, a context that its tools share, and a session.

Needs `openai-agents` and OPENAI_API_KEY.
"""

import asyncio
from dataclasses import dataclass

import agents
from agents import Agent, RunContextWrapper, Runner, SQLiteSession, function_tool

from replay_engine import agent, tool, track_state

SYSTEM = "You change the bookings of an airline."


@dataclass
class Trip:
    passenger: str
    flight: str | None = None
    cancelled: bool = False


@tool(effect="read")
def bookings_of(passenger: str) -> list[str]:
    print("looking up", passenger)
    return ["FL1", "FL2"]


@function_tool
def cancel_flight(ctx: RunContextWrapper[Trip]) -> str:
    """Cancels the passenger's next flight."""
    print("cancelling", ctx.context.flight, "for", ctx.context.passenger)
    ctx.context.cancelled = True
    return "Cancelled."


@tool(effect="write")
def refund(passenger: str, amount: int) -> None:
    print("refunding", amount, "to", passenger)


@tool(effect="write")
def notify(passenger: str) -> None:
    print("notifying", passenger)


screen = Agent(name="screen", instructions="Say whether this is about travel: yes or no.")
desk = Agent(name="desk", instructions=SYSTEM, tools=[cancel_flight])


@agent
async def support(passenger: str, question: str) -> str:
    if (await Runner.run(screen, question)).final_output != "yes":
        return "I can only help with travel."
    trip = Trip(passenger)
    track_state("trip", lambda: vars(trip), vars(trip).update)
    trip.flight = bookings_of(passenger)[0]
    session = SQLiteSession(passenger, "sessions.db")
    result = await Runner.run(desk, question, context=trip, session=session)
    session.close()
    if trip.cancelled:
        refund(passenger, 120)
        notify(passenger)
    return result.final_output


if __name__ == "__main__":
    agents.set_tracing_disabled(True)
    print(asyncio.run(support("Ada", "Cancel my flight.")))
