from replay_engine.log.protocol import BadRecord
from replay_engine.store.records import ReadStats


def test_every_unreadable_record_is_counted_but_few_are_listed():
    listed = []
    stats = ReadStats(listed.append)
    for offset in range(1500):
        stats.bad(BadRecord("traces", 0, offset, None, b"", "it is foreign"))
    assert stats.undecodable == 1500
    assert [record.offset for record in listed] == [*range(20), 99, 999]
    assert listed[-1].reason.startswith("it is foreign. That makes 1,000;")
