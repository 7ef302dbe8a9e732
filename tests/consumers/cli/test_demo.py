from tests.support.desk import of_kind


def test_the_demo_finds_its_three_faults_and_proves_its_fix_each_time_it_is_run(command):
    first = command("demo").stdout
    assert "scripted stand-in" in " ".join(first.split())
    assert "Safe. None of 48 runs diverged." in first
    assert "8 runs: refund.amount changed at step 4" in first
    assert '4 runs: change_address.postcode "02134" → "2134" at step 4' in first
    assert "+Accept a return within 14 days of purchase." in first
    assert "Better. carrier_is_told: 12 fixed, 0 broken" in first
    assert "replay-engine serve --demo" in first

    summaries = of_kind("summary", command("demo", "--json").lines)
    assert [(s["identical"], s["diverged"]) for s in summaries] == [(48, 0), (32, 16), (36, 12)]
    assert "has no topic 'traces'" in command("list", code=3).stderr
