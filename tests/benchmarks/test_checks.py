from benchmarks import checks


def test_noise_is_seldom_called_a_change_and_a_fix_is_found():
    unchanged = checks.answers(checks.UNCHANGED, checks.simulated, 400, seed=1)
    fix = checks.answers(checks.FIX, checks.simulated, 100, seed=1)

    assert unchanged["better"] + unchanged["worse"] <= 20
    assert fix["better"] >= 95


def test_real_replays_of_failed_runs_do_not_take_their_second_chance_for_a_fix():
    assert checks.answers(checks.UNCHANGED, checks.replayed, 1, seed=1) == {"same": 1}
    assert checks.answers(checks.FIX, checks.replayed, 1, seed=1) == {"better": 1}
