import json

import pytest

from replay_engine.importing.importer import Labels
from tests.engine.importing import samples as s


def user(text):
    return {"role": "user", "content": text}


def asks(*calls):
    listed = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id_, name, arguments in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def gives(id_, content):
    return {"role": "tool", "tool_call_id": id_, "content": content}


def test_openai_messages_are_sent_again_as_they_were(one):
    assert one([{"messages": s.CHAT}]).steps[2].request == {"messages": s.CHAT[:4]}


def test_later_user_turns_are_value_steps(one):
    run = one([[*s.CHAT, user("Thanks"), {"role": "assistant", "content": "Bye"}]])
    assert [step.kind for step in run.steps] == ["model", "tool", "model", "value", "model"]
    assert run.steps[3].result == "Thanks"
    assert run.input == {"messages": [s.CHAT[1]]}


def test_other_scalar_keys_become_tags(one):
    keys = {"trial": 2, "reward": 1.0, "solved": True, "gone": None, "steps": [1], "model": "m"}
    run = one([{"messages": s.CHAT, "metadata": {"team": "a"}, **keys}])
    assert run.tags == {"trial": "2", "reward": "1.0", "solved": "true", "model": "m", "team": "a"}


def test_keys_that_tracing_formats_use_are_still_tags(one):
    keys = {"id": "1", "timestamp": "2025-06-15T15:06:40Z", "project_id": "p", "span_id": "2"}
    run = one([{"messages": s.CHAT, **keys}])
    assert (run.tags, run.started_us) == (keys, s.START_S * 10**6)


def test_the_user_may_name_and_tag_the_runs(one):
    run = one([{"messages": s.CHAT}], labels=Labels("desk", {"batch": "7"}))
    assert (run.name, run.tags) == ("desk", {"batch": "7"})


def test_an_opening_greeting_has_a_request_that_can_be_sent(one):
    greeting, _, answer = one([[s.CHAT[4], user("Hi"), s.CHAT[4]]]).steps
    assert greeting.request["messages"] == [{"role": "system", "content": ""}]
    assert answer.request["messages"] == [s.CHAT[4], user("Hi")]


def test_a_call_with_no_result_stays_unanswered(one):
    run = one([{"messages": s.CHAT[:3]}])
    assert (run.steps[1].status, run.steps[1].outcome) == ("unanswered", None)
    assert "the source has no result for some tool calls" in run.notes


def test_a_reused_id_never_borrows_a_later_result(one):
    chat = [user("Go"), asks(("a", "pay", "{}")), asks(("a", "pay", "{}")), gives("a", "paid")]
    assert [step.result for step in one([chat]).steps if step.kind == "tool"] == [None, "paid"]


def test_a_result_with_another_id_is_not_taken(one):
    run = one([[user("Go"), asks(("a", "pay", "{}")), gives("b", "paid"), s.CHAT[4]]])
    assert run.steps[1].status == "unanswered"
    assert "some requests hold a tool call or a result alone, which providers refuse" in run.notes


def test_parallel_calls_get_their_own_results_and_no_order(one):
    calls = asks(("a", "left", "{}"), ("b", "right", "{}"))
    _, left, right = one([[user("Go"), calls, gives("b", "R"), gives("a", "L")]]).steps
    assert (left.result, right.result) == ("L", "R")
    assert not left.precedes(right)


def test_empty_ids_are_paired_in_order(one):
    calls = asks(("", "get", '{"n":1}'), ("", "get", '{"n":2}'))
    run = one([[user("Go"), calls, gives("", "one"), gives("", "two"), s.CHAT[4]]])
    assert [step.result for step in run.steps[1:3]] == ["one", "two"]
    assert len({m["tool_call_id"] for m in run.steps[3].request["messages"][2:]}) == 2


def test_arguments_that_are_not_json_stay_as_text(one):
    run = one([[user("Go"), asks(("a", "get", '{"n": ')), gives("a", "Error")]])
    assert run.steps[0].tool_calls[0].arguments == run.steps[1].arguments == '{"n": '


def test_an_anthropic_error_result_is_a_failed_step(one):
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "No", "is_error": True}
    tool = one([[*s.ANTHROPIC[:2], user([result])]]).steps[1]
    assert (tool.status, tool.error.message) == ("failed", "No")


def test_an_anthropic_image_can_be_sent_again(one):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    (message,) = one([[user([image]), s.CHAT[4]]]).steps[0].request["messages"]
    url = "data:image/png;base64,AA"
    assert message["content"] == [{"type": "image_url", "image_url": {"url": url}}]


def test_what_a_transcript_lacks_is_noted_and_not_made_up(one):
    run = one([s.CHAT[1:]])
    assert {note.removeprefix("the source has no ") for note in run.notes} == {
        "timestamps",
        "model name",
        "model revision",
        "sampling parameters",
        "token counts",
        "tool definitions",
        "system prompt",
    }
    step = run.steps[0]
    assert (step.model, step.revision, step.usage.input, step.duration_us) == (None,) * 4


@pytest.mark.parametrize("text", [json.dumps(s.CHAT, indent=2), s.lines(s.CHAT)])
def test_a_file_may_be_one_chat(one, text):
    assert len(one(text.encode()).steps) == 3


def test_a_chat_with_a_broken_line_is_not_imported_with_a_hole(bring):
    result = bring((s.lines(s.CHAT[:3]) + "{oops\n" + s.lines(s.CHAT[4:])).encode())
    assert result.runs == []
    assert "line 4" in result.broken[0]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"messages": []}, "not an empty one"),
        ({"messages": [{"content": "Hi"}]}, "message 1 has no role"),
        ({"messages": [user("Hi"), {"role": "robot"}]}, "message 2 has the unknown role 'robot'"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]}, "call with no name"),
        ({"turns": []}, "no known format (its keys: 'turns')"),
        (7, "expected a JSON object"),
    ],
)
def test_a_faulty_transcript_is_named_and_the_others_imported(bring, record, reason):
    result = bring([{"messages": s.CHAT}, record])
    assert len(result.runs) == 1
    (message,) = result.broken
    assert message.startswith("file0, line 2: ")
    assert reason in message


def test_messages_given_as_json_text_are_read_and_are_no_tag(one):
    run = one([{"row": 3, "messages": '[{"role": "assistant", "content": "Hello"}]'}])
    assert (run.output, run.tags) == ("Hello", {"row": "3"})


def test_the_input_is_the_first_question_even_after_a_greeting(one):
    said = zip(("assistant", "user") * 2, ("Hi", "Refund?", "No", "Bye"), strict=True)
    run = one([{"messages": [{"role": role, "content": text} for role, text in said]}])
    assert run.input == {"messages": [{"role": "user", "content": "Refund?"}]}
