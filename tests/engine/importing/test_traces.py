from replay_engine import diff_runs
from replay_engine.doctor.recordings import Examination
from replay_engine.importing.importer import Skipped
from tests.engine.importing import samples as s
from tests.engine.importing.samples import ROOT, span, tool


def test_a_sub_agent_inside_a_tool_keeps_its_place(one):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
    delegate = span(2, 1, "t", 1, 9, tool("delegate", **{"gen_ai.tool.call.result": "done"}))
    run = one([ROOT, delegate, span(3, 2, "a", 2, 8, agent), span(4, 3, "c", 3, 4, s.current(3))])
    outer, inner = run.steps
    assert (inner.parent, inner.agent) == (1, "clerk")
    assert inner.answer.seq < outer.answer.seq


def test_a_trace_that_stops_short_is_incomplete(bring):
    assert bring(s.SAMPLES["flat"][:2]).runs[0].status == "incomplete"
    assert bring(s.SAMPLES["flat"][:3]).runs[0].status == "ok"
    pending = [s.without(s.OPENAI_RUNS[0], "end_time"), *s.OPENAI_RUNS[1:]]
    assert bring(pending).runs[0].fault == "it had not ended when it was exported"


def test_a_trace_with_no_calls_is_skipped(bring):
    embedding = span(2, 1, "invoke", 1, 2, {"gen_ai.request.model": "text-embed-2"})
    assert [type(report) for report in bring([ROOT, embedding]).reports] == [Skipped]


def test_traces_that_both_lack_their_content_are_not_called_the_same(one):
    run = one([ROOT, span(2, 1, "chat", 1, 2, s.bare(1))])
    assert diff_runs(run, run).verdict == "unjudged"


def test_doctor_faults_a_trace_that_was_made_with_content_capture_off(one):
    def found(*spans):
        examination = Examination()
        examination.add(one([ROOT, *spans]))
        return [finding.check for finding in examination.findings() if finding.level == "fault"]

    assert found(span(2, 1, "chat", 1, 2, s.bare(1))) == ["no-content"]
    assert found(span(2, 1, "t", 1, 2, tool(**{"gen_ai.tool.call.result": "ok"}))) == ["no-content"]
    assert found(span(2, 1, "chat", 1, 2, s.current(3))) == []
