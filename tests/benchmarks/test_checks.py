import pytest

from benchmarks import checks
from replay_engine.results.checks import summarise


def test_noise_is_seldom_called_a_change_and_a_fix_is_found():
    unchanged = checks.answers(checks.UNCHANGED, checks.simulated, 400, seed=1)
    fix = checks.answers(checks.FIX, checks.simulated, 100, seed=1)

    assert unchanged["better"] + unchanged["worse"] <= 20
    assert fix["better"] >= 95


def test_failed_runs_improve_by_chance_and_their_control_does_too():
    checks.start(checks.UNCHANGED, seed=1)

    summary = summarise("passes", list(checks.replayed(checks.UNCHANGED)))

    passes_by_chance = pytest.approx(0.85**3, abs=0.11)
    assert (summary.recorded, summary.unknown) == (0, 0)
    assert (summary.candidate, summary.control) == (passes_by_chance, passes_by_chance)


def test_real_replays_find_the_fix():
    assert checks.answers(checks.FIX, checks.replayed, 1, seed=1) == {"better": 1}
