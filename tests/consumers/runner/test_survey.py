from replay_engine.consumers.runner.survey import why_empty
from replay_engine.log import open_log
from replay_engine.runs.selection import Selection
from replay_engine.settings import Settings


def test_unreadable_records_are_not_taken_for_an_agent_that_never_ran():
    with open_log(Settings(), create=True) as log:
        log.create("traces")
        assert "Decorate" in why_empty(log, Settings(), Selection())
        assert "upgrade" in why_empty(log, Settings(), Selection(), undecodable=3)
