from smolagents import CodeAgent, OpenAIServerModel, Tool, ToolCallingAgent
from smolagents import tool as smol_tool

from replay_engine import agent
from replay_engine.consumers.adapter_contract import AdapterContract
from tests.support.examples import check_example
from tests.support.frameworks import adapter_of, calls, tool_steps


def code(text):
    return f"Thought: I can do that.\n<code>\n{text}\n</code>"


class TestContract(AdapterContract):
    adapter = adapter_of("smolagents")

    def ask(self, base_url, instructions, tool, question):
        model = OpenAIServerModel("m", api_base=base_url, api_key="none")
        options = {"instructions": instructions, "return_full_result": True, "verbosity_level": -1}
        return ToolCallingAgent([smol_tool(tool)], model, **options).run(question)


def test_the_example(stage, monkeypatch):
    script = [
        "1 / 0",
        "print(get_order('A7'))",
        "final_answer('Shipped.')",
        "final_answer('Monday.')",
    ]
    _, second = check_example("smolagents_agent", map(code, script), stage, monkeypatch)
    assert "ZeroDivisionError" in str(second.steps[-1].request)


def test_a_class_of_tool_is_not_even_set_up_and_a_managed_agent_is_replayed(stage):
    class Orders(Tool):
        name, description, output_type = "get_order", "Looks up.", "string"
        inputs = {"order_id": {"type": "string", "description": "Its id."}}  # noqa: RUF012

        def setup(self):
            stage.ran.append("setup")
            super().setup()

        def forward(self, order_id):
            stage.ran.append(order_id)
            return "shipped"

    @agent
    def support(question):
        quiet = {"model": OpenAIServerModel("m"), "verbosity_level": -1}
        clerk = ToolCallingAgent([Orders()], name="clerk", description="Knows orders.", **quiet)
        return CodeAgent([], managed_agents=[clerk], **quiet).run(question)

    two = calls(("get_order", {"order_id": "A7"}), ("get_order", {"order_id": "B9"}))
    script = [
        code("final_answer(clerk(task='Look.'))"),
        two,
        calls(("final_answer", {"answer": "Both."})),
    ]
    run = stage.record(script, support, "Where?")

    assert sorted(step.arguments["order_id"] for step in tool_steps(run)) == ["A7", "B9"]
    stage.assert_identical(run, support)


def test_an_agent_that_starts_afresh_stores_nothing_of_the_run_before(stage):
    assistant = CodeAgent([], OpenAIServerModel("m"), verbosity_level=-1)
    support = agent(name="support")(lambda question: assistant.run(question))
    runs = stage.record_turns([code("final_answer('Yes.')")] * 2, support, "A secret?", "Another?")

    assert runs[1].steps[0].result is None
    stage.assert_identical(runs[1], support)
    remembering = agent(name="support")(lambda question: assistant.run(question, reset=False))
    assert stage.replay(runs[1], remembering).verdict == "diverged"


def test_an_agent_that_keeps_its_memory_is_carried_through_a_conversation(stage):
    assistant = CodeAgent([], OpenAIServerModel("m"), verbosity_level=-1)
    support = agent(name="support")(lambda question: assistant.run(question, reset=False))
    runs = stage.record_turns([code("final_answer('Yes.')")] * 2, support, "One?", "Two?")

    # Its memory holds a reply as the model's text, as a call, and as that call's output.
    stage.assert_state_is_carried(runs, support, lambda t: code(f"final_answer({t!r})"), times=3)
