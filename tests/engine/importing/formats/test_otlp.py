from tests.engine.importing import samples as s
from tests.engine.importing.samples import span


def test_a_failed_root_fails_the_run(one):
    exception = ("exception", {"exception.type": "KeyError", "exception.message": "7"})
    root = span(1, None, "support", 0, 9, {}, [exception], status={"code": 2})
    run = one([root, span(2, 1, "chat", 1, 2, s.current(3))])
    assert (run.status, str(run.error)) == ("failed", "KeyError: 7")


def test_the_root_labels_and_the_whole_trace_id_are_tags(one):
    labels = {"metadata": '{"plan": "pro"}', "tag.tags": ["beta"]}
    trace_id = f"{7:032x}"
    run = one([span(1, None, "chat", 1, 2, s.inference(3) | labels, trace_id=trace_id)])
    assert run.tags == {"plan": "pro", "beta": "true", "trace_id": trace_id}
