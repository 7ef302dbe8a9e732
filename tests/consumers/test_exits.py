from replay_engine.consumers import exits


def test_exit_codes_rank():
    assert [exits.worst(0), exits.worst(0, 3), exits.worst(3, 1), exits.worst(1, 2, 3)] == [
        0,
        3,
        1,
        2,
    ]
