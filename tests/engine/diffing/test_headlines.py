from replay_engine.diffing.headlines import contrast


def test_a_headline_shows_the_words_around_a_change():
    text = '"Accept a return within {} days of purchase. Send a label by email."'
    assert contrast(text.format(30), text.format(14)) == (
        "…within 30 days of… → …within 14 days of…"
    )
    assert contrast("10", None) == "10 → (absent)"
