import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("patching", ["", "from gevent import monkey; monkey.patch_all()"])
def test_a_greenlet_belongs_to_its_run(patching):
    Path("app.py").write_text(f"""{patching}
import gevent
from replay_engine import agent, list_runs, load_run, replay_run, tool
look, refund = tool(name="look")(lambda: 1), tool(name="refund")(lambda: print("paid"))
old = agent(name="a")(lambda: [look(), gevent.spawn(refund).get()][0])
old()
run = load_run(next(list_runs()).id)
print(replay_run(run, old).verdict, replay_run(run, lambda: look()).verdict)
""")
    done = subprocess.run([sys.executable, "app.py"], capture_output=True, text=True, check=False)
    assert (done.stdout.split(), done.stderr) == (["paid", "identical", "diverged"], "")
