from tests.engine.importing import samples as s
from tests.engine.importing.samples import FAILED, ROOT, kinds, span, tool


def test_layers_around_one_model_call_are_one_step(one):
    run = one(
        [
            ROOT,
            span(2, 1, "call_llm", 1, 9, s.adk(1)),
            span(3, 2, "generate_content", 1, 9, {"gen_ai.operation.name": "generate_content"}),
            span(4, 3, "openai.chat", 2, 4, {**s.bare(1), "gen_ai.response.model": "exact"}),
            span(5, 3, "execute_tool", 5, 6, tool()),
        ]
    )
    model, called = run.steps
    assert (model.revision, model.duration_us) == ("exact", 2 * 10**6)
    assert model.request["tools"] == s.TOOLS
    assert (called.parent, called.arguments) == (None, s.ARGUMENTS)


def test_layers_side_by_side_are_one_step(one):
    outer = span(2, 1, "ChatModel", 1, 4, s.inference(3), scope={"name": "framework"})
    inner = span(3, 1, "chat", 2, 3, s.current(3), scope={"name": "sdk"})
    assert kinds(one([ROOT, outer, inner])) == ["model"]


def test_equal_calls_at_once_under_one_instrumentation_stay_apart(one):
    run = one([ROOT, *(span(n, 1, "chat", n, 9 - n, s.current(3)) for n in (2, 3))])
    assert kinds(run) == ["model", "model"]
    assert not run.steps[0].precedes(run.steps[1])


def test_a_span_around_several_model_calls_is_none_itself(one):
    loop = span(2, 1, "loop", 1, 9, s.bare(1))
    calls = [span(3, 2, "chat", 2, 3, s.current(1)), span(4, 2, "chat", 5, 6, s.current(3))]
    assert kinds(one([ROOT, loop, *calls])) == ["model", "tool", "model"]


def test_a_retry_inside_a_framework_span_is_a_failure_and_a_success(one):
    tries = [span(3, 2, "try", 2, 3, s.bare(3), status=FAILED), span(4, 2, "try", 4, 5, s.bare(3))]
    failed, answered = one([ROOT, span(2, 1, "chat", 1, 9, s.current(3)), *tries]).steps
    assert (failed.status, failed.error.message) == ("failed", "Too busy")
    assert answered.text == s.ANSWER


def test_layers_around_one_tool_call_are_one_step(one):
    outer = span(2, 1, "execute_tool", 1, 4, tool())
    (step,) = one([ROOT, outer, span(3, 2, "get_order", 2, 3, s.INFERENCE_TOOL)]).steps
    assert (step.arguments, step.result) == (s.ARGUMENTS, s.RESULT)


def test_a_tool_that_calls_itself_is_two_steps(one):
    calls = [
        span(n, n - 1, "walk", n, 9 - n, tool("walk", **{"gen_ai.tool.call.arguments": {"n": n}}))
        for n in (2, 3)
    ]
    assert [step.parent for step in one([ROOT, *calls]).steps] == [None, 1]


def test_spans_that_are_their_own_ancestors_still_import(one):
    circle = [span(1, 2, "a", 0, 9, {}), span(2, 1, "b", 0, 9, {})]
    assert kinds(one([*circle, span(3, 2, "chat", 1, 2, s.current(3))])) == ["model"]
