"""A crew of one on CrewAI, which is kicked off twice. Needs `crewai` and OPENAI_API_KEY."""

from crewai import Agent, Crew, CrewOutput, Task
from crewai.tools import tool

from replay_engine import agent

SYSTEM = "You answer questions about orders."


@tool
def get_order(order_id: str) -> str:
    """Looks up an order."""
    print("looking up", order_id)
    return "shipped"


@agent
def support(question: str) -> CrewOutput:
    clerk = Agent(
        role="Clerk", goal="Help", backstory=SYSTEM, tools=[get_order], llm="gpt-4.1-mini"
    )
    task = Task(description="{question}", expected_output="One sentence", agent=clerk)
    return Crew(agents=[clerk], tasks=[task]).kickoff({"question": question})


if __name__ == "__main__":
    for question in ("Where is order A7?", "Thanks. When will it arrive?"):
        print(support(question))
