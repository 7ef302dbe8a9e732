import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.consumers.text import one_line, percent, safe


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\x1b\x9b\r\n\u202e\u2066")))
def test_safe_text_holds_nothing_that_a_terminal_obeys(text):
    assert not set(safe(text)) & set("\x1b\x9b\r\x07\x08\u202e\u2066")
    assert safe(text).encode().decode() == safe(safe(text))
    assert len(one_line(text, 10)) <= 10
    assert len(one_line(text).splitlines()) <= 1


def test_ordinary_text_is_left_alone():
    text = "Grüße 日本語 שלום 👩‍👧\tC:\\temp\n"
    assert safe(text) == text


@pytest.mark.parametrize(
    ("rate", "text"),
    [(0, "0%"), (1e-5, "<0.1%"), (0.125, "12.5%"), (0.99999, ">99.9%"), (1, "100%")],
)
def test_a_rate_is_never_rounded_to_none_or_all(rate, text):
    assert percent(rate) == text
