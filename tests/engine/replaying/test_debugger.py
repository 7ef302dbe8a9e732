import subprocess
import sys
from pathlib import Path

import pytest

from replay_engine import agent, call_tool, replay_run
from tests.support.recording import record

stops = []


def hook():
    frame = sys._getframe(1)
    stops.append((frame.f_code.co_name, frame.f_locals["amount"]))


def paying(amounts, answer="done"):
    @agent(name="pay")
    def pay():
        for amount in amounts:
            call_tool("pay", {"amount": amount}, lambda: None)
        return answer

    return pay


@pytest.mark.parametrize(
    ("candidate", "options", "amount"),
    [
        (paying([1, 2, 3]), {"break_at": 2}, 2),
        (paying([1, 9, 3]), {"break_on_divergence": True}, 9),
        (paying([1, 3]), {"break_on_divergence": True}, 3),
        (paying([1, 2, 3], "other"), {"break_on_divergence": True}, 3),
        (paying([1, 2, 3]), {"break_on_divergence": True}, None),
    ],
)
def test_the_debugger_is_called_in_the_candidates_frame(candidate, options, amount, monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", hook)
    stops.clear()
    replay_run(record(paying([1, 2, 3])), candidate, **options)
    assert stops == ([("pay", amount)] if amount else [])


def test_pdb_shows_the_candidates_variables_and_steps_on():
    Path("app.py").write_text(
        "from replay_engine import *\n"
        "@agent\n"
        "def pay():\n"
        "    amount = 41\n"
        "    paid = call_tool('pay', {}, lambda: 'receipt')\n"
        "    return paid\n"
        "pay()\n"
        "print(replay_run(load_run(next(list_runs()).id), pay, break_at=1).verdict)\n"
    )
    typed = "p amount + 1\nnext\np paid\ncontinue\n"
    done = subprocess.run([sys.executable, "app.py"], input=typed, capture_output=True, text=True)
    for shown in ("app.py(5)pay()", "42", "app.py(6)pay()", "'receipt'", "identical"):
        assert shown in done.stdout
