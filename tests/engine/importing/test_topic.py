from replay_engine.log import open_log
from replay_engine.settings import load_settings
from tests.engine.importing.samples import TRIALS


def test_a_repeat_within_a_file_adds_nothing(bring, log_url, topic):
    result = bring(TRIALS + TRIALS[:1], log=log_url, topic=topic)
    assert result.new == [True, True, True, False]
    assert result.events == 3 * len(result.runs[0].events)


def test_an_interrupted_import_completes(bring, log_url, topic):
    whole = bring(TRIALS, log="whole.db")
    with open_log(load_settings(log=log_url), create=True) as log:
        log.append(topic, whole.runs[0].events + whole.runs[1].events[:3])
    second = bring(TRIALS, log=log_url, topic=topic)
    assert second.new == [False, True, True]
    assert second.events == whole.events
    assert [run.events for run in second.runs] == [run.events for run in whole.runs]


def test_a_start_with_other_contents_is_not_completed(bring):
    (run,) = bring(TRIALS[:1], log="whole.db").runs
    with open_log(load_settings(), create=True) as log:
        log.append("traces", [run.events[0].model_copy(update={"name": "other"})])
    result = bring(TRIALS[:2])
    assert len(result.runs) == 1
    assert "with other contents" in result.broken[0]
