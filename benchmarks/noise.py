"""How often does `--repeat` raise a false alarm, and how often does it catch a real change?

A simulated model makes each decision rightly, but for a share of the time in which it picks one of
a few wrong answers. Each trial records it, replays it in stepwise mode and asks the `Tally`, as
`replay-engine run` does. Only the model and the diff of its answers are simulated; the tests take
a few trials of the same model through the command line and HTTP.

    python benchmarks/noise.py
"""

import json
import random
from dataclasses import dataclass, replace

import click

from replay_engine.diffing import statistics
from replay_engine.results.tally import Tally
from replay_engine.schemas.results import Summary, Verdict

RIGHT, CHANGED, WRONG = 0, 1, (2, 3, 4)


@dataclass(frozen=True)
class Scenario:
    name: str
    runs: int = 60
    decisions: int = 3
    repeat: int = 3
    error_rate: float = 0.15
    changed_share: float = 0.0
    """In how many of the runs the candidate makes one decision differently."""
    candidate_error_rate: float | None = None
    clean_recording: bool = False
    """The recordings hold no errors, as in a suite of runs known to be good."""

    def answer(self, chance: random.Random, run: int, decision: int, *, candidate: bool) -> int:
        rate = self.error_rate
        if candidate and self.candidate_error_rate is not None:
            rate = self.candidate_error_rate
        if chance.random() < rate:
            return chance.choice(WRONG)
        changed = candidate and decision == 1 and run < self.changed_share * self.runs
        return CHANGED if changed else RIGHT


_BASE = Scenario("unchanged")
SCENARIOS = (
    _BASE,
    replace(_BASE, name="unchanged, clean recordings", clean_recording=True),
    replace(_BASE, name="one decision in a fifth of the runs", changed_share=0.2),
    replace(_BASE, name="the same, clean recordings", changed_share=0.2, clean_recording=True),
    replace(_BASE, name="one decision in a tenth of the runs", changed_share=0.1),
    replace(_BASE, name="errs 25% of the time, not 15%", candidate_error_rate=0.25),
    replace(_BASE, name="one decision in a fifth, K = 1", changed_share=0.2, repeat=1),
)


def trial(scenario: Scenario, chance: random.Random) -> Summary:
    tally = Tally("noise")
    for run in range(scenario.runs):
        samples = [_decision(scenario, chance, run, d) for d in range(scenario.decisions)]
        tally.add(
            Verdict(
                replay_id="noise",
                timestamp_us=0,
                run_id=str(run),
                attempt_id=str(run),
                name="simulated",
                verdict="equivalent",
                samples=json.dumps(samples),
            )
        )
    return tally.summary()


def _decision(
    scenario: Scenario, chance: random.Random, run: int, decision: int
) -> dict[str, list[int]]:
    recorded = scenario.answer(chance, run, decision, candidate=False)
    recorded = RIGHT if scenario.clean_recording else recorded
    labels = {}
    for side in ("candidate", "control"):
        answers = (
            scenario.answer(chance, run, decision, candidate=side == "candidate")
            for _ in range(scenario.repeat)
        )
        labels[side] = [statistics.AGREES if a == recorded else a + 1 for a in answers]
    return labels


def alarm_rate(scenario: Scenario, trials: int, seed: int) -> float:
    chance = random.Random(f"{seed} {scenario.name}")
    return sum(bool(trial(scenario, chance).changed) for _ in range(trials)) / trials


@click.command(help=__doc__)
@click.option("--trials", default=200, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=1, show_default=True)
def main(trials: int, seed: int) -> None:
    print(f"60 runs of 3 decisions, 15% errors, K = 3, {trials} trials, seed {seed}")
    print(f"{'candidate':40} reported as changed (95% interval)")
    for scenario in SCENARIOS:
        alarms = statistics.Rate()
        alarms.add(round(trials * alarm_rate(scenario, trials, seed)), trials)
        rate, low, high = alarms.interval()
        print(f"{scenario.name:40} {rate:6.1%} ({low:.1%} to {high:.1%})", flush=True)


if __name__ == "__main__":
    main()
