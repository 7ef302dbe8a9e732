import re
import subprocess
import sys

from tests.support.needs import ROOT


def test_no_planted_fault_is_called_safe_and_every_harmless_edit_is():
    command = [sys.executable, "-m", "benchmarks.mutations", "--quick"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\n0 of (2\d) faults of \1 kinds .* 4 of 4 harmless edits. 0 ", done.stdout)
