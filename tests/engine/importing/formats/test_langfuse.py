from tests.engine.importing import samples as s


def test_langfuse_tool_definitions_are_not_messages(one):
    *_, first = s.observations()
    run = one([{**first, "input": [*s.CHAT[:2], {"role": "tool", "content": s.TOOLS[0]}]}])
    assert (run.steps[0].request["messages"], run.steps[0].request["tools"]) == (
        s.CHAT[:2],
        s.TOOLS,
    )


def test_a_langfuse_ingestion_batch_is_one_run(one):
    ids = {"id": "g", "traceId": "t"}
    events = {
        "trace-create": {"id": "t", "name": "support"},
        "generation-create": {**ids, "startTime": s.START_S, "input": s.CHAT[:2]},
        "generation-update": {**ids, "endTime": s.START_S + 1, "output": "Hello"},
        "score-create": {"id": "s", "traceId": "t", "name": "tone", "value": 1},
    }
    run = one([{"batch": [{"type": kind, "body": body} for kind, body in events.items()]}])
    assert (run.name, run.output, run.steps[0].duration_us) == ("support", "Hello", 10**6)
    assert run.steps[0].request["messages"] == s.CHAT[:2]
