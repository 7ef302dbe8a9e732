import subprocess
import sys

from tests.support.needs import ROOT


def test_most_candidates_reach_their_end_on_true_answers(real_data):
    source = real_data / "trajectories" / "tau1-airline.gpt-4o.jsonl"
    command = [sys.executable, "-m", "benchmarks.past_the_recording", source, "--quick"]

    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    assert done.returncode == 0, done.stdout + done.stderr
    assert " of 120) |" in done.stdout
