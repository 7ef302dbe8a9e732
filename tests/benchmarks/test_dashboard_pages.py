import subprocess
import sys

from tests.support.needs import ROOT


def test_the_dashboard_benchmark_visits_its_pages():
    sizes = ["--results", "200", "--runs", "200", "--steps", "200"]
    command = [sys.executable, "-m", "benchmarks.dashboard", *sizes]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "Peak memory of the server" in done.stdout, done.stderr
