from tests.engine.importing import samples as s
from tests.engine.importing.samples import ROOT, kinds, span


def test_a_result_with_no_span_comes_from_the_next_request(one):
    run = one([record for record in s.SAMPLES["flat"] if record["name"] != "run tool"])
    assert (run.steps[1].name, run.steps[1].result) == ("get_order", s.RESULT)
    assert run.steps[1].duration_us is None


def test_a_call_known_by_its_item_id_finds_its_result(one):
    text = s.lines([s.SAMPLES["flat"][index] for index in (0, 2, 3)])
    renamed = text.replace(r"\"c1\", \"name", r"\"fc_1\", \"name")
    assert renamed != text
    assert one(renamed.encode()).steps[1].result == s.RESULT


def test_a_result_written_into_the_text_is_found(one):
    chat = [
        {"role": "assistant", "content": "Calling tools:\n[{'id': 'c1', 'type': 'function'}]"},
        {"role": "user", "content": "Observation:\nIt left."},
    ]
    later = {**s.bare(3), "gen_ai.prompt": s.text(chat), "gen_ai.completion": s.ANSWER}
    run = one([ROOT, span(2, 1, "chat", 1, 2, s.current(1)), span(3, 1, "chat", 3, 4, later)])
    assert run.steps[1].result == "It left."


def test_a_call_with_no_sign_of_having_run_is_only_a_decision(one):
    run = one([ROOT, span(2, 1, "chat", 1, 2, s.current(1))])
    assert [len(step.tool_calls) for step in run.steps] == [1]
    assert "the source does not show whether some requested tool calls were made" in run.notes


def test_a_tool_comes_before_the_request_that_shows_its_result(one):
    first, late, last, root = s.SAMPLES["flat"]
    skewed = {
        **late,
        "start_time": last["start_time"] + 1000,
        "end_time": last["start_time"] + 2000,
    }
    assert kinds(one([first, skewed, last, root])) == ["model", "tool", "model"]


def test_crewai_arguments_are_read_from_their_repr(one):
    given = {"tool_string": "Go", "calling": "tool_name='get_order' arguments={'order_id': '7'}"}
    called = span(2, 1, "get_order._use", 1, 2, {**s.INFERENCE_TOOL, "input.value": s.text(given)})
    assert one([ROOT, called]).steps[0].arguments == s.ARGUMENTS


def observation(name, second, **more):
    times = {"startTime": s.START_S + second, "endTime": s.START_S + second + 1}
    return {"id": f"{name}{second}", "traceId": "t", "type": "SPAN", "name": name, **times, **more}


def test_a_plain_span_is_a_tool_only_if_it_is_the_call_that_was_asked_for(one):
    asking = observation("chat", 1, type="GENERATION", input=s.CHAT[:2], output=s.CHAT[2])
    other = observation("get_order", 3, input={"state": []}, output="not this")
    for given in (
        {"args": [], "kwargs": s.ARGUMENTS},
        {"args": [*s.ARGUMENTS.values()], "kwargs": {}},
    ):
        _, called = one([asking, other, observation("get_order", 5, input=given, output="7")]).steps
        assert (called.name, called.arguments, called.result) == ("get_order", s.ARGUMENTS, "7")
    assert kinds(one([asking, other])) == ["model"]
