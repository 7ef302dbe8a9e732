from prometheus_client import CollectorRegistry

from replay_engine.consumers.metrics import RecorderCollector
from tests.support.desk import record


def test_an_application_can_register_the_recorders_counts():
    registry = CollectorRegistry()
    registry.register(RecorderCollector())
    before = registry.get_sample_value("replay_engine_recorder_runs_recorded_total")

    record(1, 2)

    assert registry.get_sample_value("replay_engine_recorder_runs_recorded_total") == before + 2
    assert registry.get_sample_value("replay_engine_spool_dropped_runs_total") == 0
