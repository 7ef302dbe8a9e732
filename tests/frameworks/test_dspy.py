import dspy
import pytest

from replay_engine import agent
from tests.support.examples import check_example
from tests.support.frameworks import tool_steps


def fields(**values):
    marked = (f"[[ ## {name} ## ]]\n{value}\n\n" for name, value in values.items())
    return "".join(marked) + "[[ ## completed ## ]]"


def test_the_example_whose_second_run_comes_from_the_cache(stage, monkeypatch):
    script = [fields(order_id="A7"), fields(answer="Shipped.")]
    first, second = check_example("dspy_program", script, stage, monkeypatch)

    models = [[step for step in run.steps if step.kind == "model"] for run in (first, second)]
    cached = [[step.provider == "local" for step in run] for run in models]
    assert cached == [[False, False], [True, True]]
    assert [step.text for step in models[1]] == script


@pytest.mark.parametrize("how", ["sync", "async"])
def test_a_model_call_is_a_step_and_can_be_asked_live(stage, how):
    lm = dspy.LM("openai/gpt-4.1-mini", api_base=stage.server.url + "/v1", cache=False)

    async def get_order(order_id: str) -> str:
        stage.ran.append(order_id)
        return "shipped"

    async def asynchronous(question):
        return await lm.acall(question), await dspy.Tool(get_order).acall(order_id="A7")

    support = agent(name="support")(asynchronous if how == "async" else lambda q: lm(q))
    run = stage.record(["Shipped."], support, "Where?")
    stage.server.script = ["Shipped."]

    assert len(tool_steps(run)) == (how == "async")
    live = stage.ask_live(run, support)
    assert (live.verdict, live.event.live_model_calls) == ("identical", 1)
    stage.assert_identical(run, support)
