from datetime import timedelta

import pytest

from replay_engine.doctor.storage import spool_findings, topic_findings
from replay_engine.log.protocol import TopicInfo
from replay_engine.log.spool.spool import Backlog, SetAside, SpoolStatus

DAY_MS = 86_400_000


def described(findings):
    return {finding.check: (finding.level, *finding.details) for finding in findings}


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (TopicInfo(1), {}),
        (TopicInfo(1, retention_ms=14 * DAY_MS), {}),
        (TopicInfo(1, compacted=True), {"compacted": ("fault", "t")}),
        (
            TopicInfo(1, retention_ms=7 * DAY_MS),
            {"retention": ("fault", "t keeps runs for 7d, and --debug-cycle is 14d")},
        ),
        (
            TopicInfo(1, retention_bytes=1024),
            {"retention-size": ("advice", "t keeps 1,024 bytes a partition")},
        ),
        (TopicInfo(1, None, None, None), {"topic-unknown": ("advice", "t")}),
    ],
)
def test_topic_settings(info, expected):
    assert described(topic_findings("t", info, timedelta(days=14))) == expected


def test_a_spool_is_at_fault_once_its_events_are_stuck():
    waiting = SpoolStatus("spool", (Backlog("kafka://b:9092", 8, 0, None),))
    assert described(spool_findings(waiting, now_us=1000)) == {}
    assert described(spool_findings(waiting, now_us=60_000_000)) == {
        "spool": ("fault", "8 for kafka://b:9092 in spool")
    }
    lossy = SpoolStatus("spool", dropped_runs=3, set_aside=(SetAside("t", "not allowed", 2),))
    assert described(spool_findings(lossy, now_us=0)) == {
        "spool-rejected": ("fault", "2 for t: not allowed"),
        "spool-dropped": ("advice", "spool"),
    }
