import pytest
from crewai import LLM, Agent, Crew, Task, project
from crewai.flow.flow import Flow, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.tools import BaseTool
from crewai.tools import tool as crew_tool
from pydantic import BaseModel

import replay_engine
from replay_engine import agent, now
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.examples import check_example, files_here
from tests.support.frameworks import adapter_of, calls, tool_steps

IS_NATIVE = hasattr(Crew, "akickoff")


def use(name, **arguments):
    """Older releases have the model write its calls as text."""
    written = f"Thought: Let me see.\nAction: {name}\nAction Input: {arguments}".replace("'", '"')
    return calls((name, arguments)) if IS_NATIVE else written


def answer(text):
    return text if IS_NATIVE else f"Thought: I know.\nFinal Answer: {text}"


def crew_of(*clerks, **task):
    first = Task(description="{question}", expected_output="A sentence", agent=clerks[0], **task)
    return Crew(agents=list(clerks), tasks=[first])


def clerk(role="Clerk", backstory="Helps.", llm="gpt-4.1-mini", **options):
    return Agent(role=role, goal="Help", backstory=backstory, llm=llm, **options)


@pytest.fixture
def orders(stage):
    class Orders(BaseTool):
        name: str = "get_order"
        description: str = "Looks up an order."

        def _run(self, order_id: str) -> str:
            stage.ran.append(order_id)
            return "shipped"

    return Orders()


class TestContract(AdapterContract):
    adapter = adapter_of("crewai")

    def ask(self, base_url, instructions, tool, question):
        llm = LLM("openai/gpt-4.1-mini", base_url=base_url, api_key="none")
        crew = crew_of(clerk(backstory=instructions, llm=llm, tools=[crew_tool(tool)]))
        return crew.kickoff({"question": question})


def test_the_example(stage, monkeypatch):
    script = [use("get_order", order_id="A7"), answer("Shipped."), answer("Monday.")]
    runs = check_example("crewai_crew", script, stage, monkeypatch)
    assert [run.output for run in runs] == ["Shipped.", "Monday."]


@pytest.mark.parametrize("how", ["kickoff_async", *(["akickoff"] if IS_NATIVE else [])])
def test_an_async_crew_that_delegates_replays(stage, orders, how):
    @agent
    async def support(question):
        crew = crew_of(clerk("Boss", allow_delegation=True), clerk(tools=[orders]))
        return await getattr(crew, how)({"question": question})

    name = "ask_question_to_coworker" if IS_NATIVE else "Ask question to coworker"
    asked = use(name, question="Where?", context="A7", coworker="Clerk")
    script = [asked, use("get_order", order_id="A7"), answer("Shipped."), answer("It shipped.")]
    run = stage.record(script, support, "Where?")

    assert [(step.call.live, step.agent) for step in tool_steps(run)] == [
        (True, ""),
        (False, "coworker"),
    ]
    stage.assert_identical(run, support)


def test_a_result_from_the_tool_cache_replays_with_an_empty_cache(stage, orders):
    def asking():
        crew = crew_of(clerk(tools=[orders], cache=True))
        return agent(name="support")(lambda question: crew.kickoff({"question": question}))

    script = [use("get_order", order_id="A7"), answer("Shipped.")] * 2
    runs = stage.record_turns(script, asking(), "Where?", "Where now?")

    for run in runs:
        stage.assert_identical(run, asking())


def test_a_miss_in_a_task_of_another_thread_ends_the_attempt(stage, orders):
    def asking(tool):
        return agent(name="support")(
            lambda q: crew_of(clerk(tools=[tool]), async_execution=True).kickoff({"question": q})
        )

    @crew_tool
    @replay_engine.tool(name="fetch_order")
    def get_order(order_id: str) -> str:
        """Looks up an order."""
        stage.ran.append(order_id)

    run = stage.record([use("get_order", order_id="A7"), answer("Shipped.")], asking(orders), "?")

    assert stage.replay(run, asking(get_order)).candidate.stop.kind == "miss"


def test_a_flows_state_is_read_from_the_recording_and_not_written(stage):
    class Count(BaseModel):
        id: str = "c1"
        turns: int = 0

    @persist(SQLiteFlowPersistence("flows.db"))
    class Counter(Flow[Count]):
        @start()
        def count(self):
            self.state.turns += 1
            return self.state.turns

    support = agent(name="support")(lambda _: now() and Counter().kickoff({"id": "c1"}))
    runs = stage.record_turns([], support, "a", "b")
    before = files_here()

    assert [run.output for run in runs] == [1, 2]
    for run in runs:
        assert stage.assert_identical(run, support).untested == []
    assert files_here() == before


def test_a_crew_that_is_declared_as_a_class_replays(stage, orders):
    @project.CrewBase
    class Desk:
        @project.agent
        def helper(self):
            return clerk(tools=[orders])

        @project.task
        def reply(self):
            return Task(description="{question}", expected_output="A sentence", agent=self.helper())

        @project.crew
        def crew(self):
            return Crew(agents=self.agents, tasks=self.tasks)

    support = agent(name="support")(lambda q: Desk().crew().kickoff({"question": q}))

    run = stage.record([use("get_order", order_id="A7"), answer("Shipped.")], support, "?")

    assert [step.name for step in run.steps if step.kind != "model"] == ["get_order"]
    stage.assert_identical(run, support)
