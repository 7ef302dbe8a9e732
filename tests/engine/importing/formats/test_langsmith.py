from tests.engine.importing import samples as s


def test_a_time_that_could_be_read_two_ways_is_refused(bring):
    result = bring([{**s.OPENAI_RUNS[1], "start_time": "01/02/2025 10:00"}])
    assert result.runs == []
    assert result.broken[0].startswith("file0, line 1: start_time '01/02/2025 10:00' is no time.")


def test_langsmith_keeps_a_result_of_none_and_feedback(one):
    def tool_run(outputs):
        scored = {"feedback_stats": {"thumb": {"n": 1, "avg": 0}}}
        return one(
            [{"id": "r", "run_type": "tool", "name": "delete", "outputs": outputs, **scored}]
        )

    run = tool_run({"output": None})
    assert (run.steps[0].status, run.steps[0].result, run.tags["score.thumb"]) == ("ok", None, "0")
    assert tool_run(None).steps[0].status == "unanswered"
