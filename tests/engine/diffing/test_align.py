from hypothesis import given
from hypothesis import strategies as st

from replay_engine.diffing.align import longest_rising


@given(st.lists(st.integers(0, 20), unique=True, max_size=8))
def test_no_rising_subsequence_is_longer_than_the_one_found(numbers):
    kept = [numbers[position] for position in longest_rising(numbers)]
    best = []
    for number in numbers:
        best.append(
            1 + max((n for n, x in zip(best, numbers, strict=False) if x < number), default=0)
        )
    assert kept == sorted(kept)
    assert len(kept) == max(best, default=0)
