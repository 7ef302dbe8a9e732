from replay_engine.store.suite import read_suite
from tests.golden.suite.make import PATH


def test_a_suite_of_format_1_still_reads():
    tagged, nested, killed = read_suite(PATH)

    assert (tagged.id, tagged.status) == ("019e7044-8800-7000-8000-000000000001", "ok")
    assert tagged.tags == {"tier": "gold", "feedback": "bad"}
    assert (tagged.input, tagged.output) == ({"question": "Where is order A1?"}, "It has shipped.")
    assert [step.kind for step in tagged.steps] == ["model", "tool", "model", "tool", "model"]
    assert tagged.steps[2].tool_calls[0].name == "refund"
    assert tagged.steps[4].request["messages"][-1]["content"] == '{"total": 10}'

    assert (nested.input["question"], nested.status) == ("Plan a trip to Zürich", "failed")
    assert str(nested.error) == "ValueError: out of stock"
    assert (nested.steps[2].parent, nested.steps[2].agent) == (2, "researcher")

    assert (killed.status, killed.steps[0].status) == ("incomplete", "unanswered")
