from tests.support.scripted_runs import Script, store


def test_diff_exits_with_its_verdict(command):
    def refund(amount):
        return Script().tool("refund", {"amount": amount}, effect="write")

    ten, again, more, dead = refund(10).end(), refund(10).end(), refund(9999).end(), refund(10)
    store(ten, again, more, dead)
    assert "identical" in command("diff", ten.id, again.id).stdout
    assert "refund.amount 10 → 9999 at step 1" in command("diff", ten.id, more.id, code=1).stdout
    assert "unjudged" in command("diff", dead.id, ten.id, code=3).stdout
    divergence, verdict = command("diff", ten.id, more.id, "--json", code=1).lines
    assert (divergence["path"], verdict["verdict"]) == ("/amount", "diverged")
    assert list(divergence) == list(verdict), "every field of the schema, as `run` prints"
