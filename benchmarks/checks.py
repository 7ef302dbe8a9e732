"""How often is a candidate called better or worse, when its model errs 15% of the time?

An agent asks a seeded model three times, and a run passes its check if no answer is wrong. Runs are
recorded until 60 have failed. Only those are replayed, in live mode with three repeats.

`--simulated` draws the scores directly, which is quick enough for thousands of trials. Without it,
each attempt is a real replay.

    python -m benchmarks.checks [--simulated] [--trials N]
"""

import random
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import click

import replay_engine
from replay_engine import Run, agent, model
from replay_engine.results.checks import summarise
from replay_engine.schemas.checks import CheckResult

RUNS, DECISIONS, REPEAT, ERROR_RATE = 60, 3, 3, 0.15
_chance = random.Random()


@dataclass(frozen=True)
class Scenario:
    """In the first `share` of the runs, each side's model errs at a rate of its own."""

    name: str
    share: float = 0
    control_rate: float = ERROR_RATE
    candidate_rate: float = ERROR_RATE

    def error_rate(self, case: int, *, candidate: bool) -> float:
        own = self.candidate_rate if candidate else self.control_rate
        return own if case < self.share * RUNS else ERROR_RATE


UNCHANGED = Scenario("unchanged")
FIX = Scenario("fixes a bug that fails a third of the runs", 1 / 3, control_rate=1)
SCENARIOS = (
    UNCHANGED,
    FIX,
    Scenario("fixes a bug that fails a tenth", 1 / 10, control_rate=1),
    Scenario("no longer errs in a third", 1 / 3, candidate_rate=0),
    Scenario("breaks a third", 1 / 3, candidate_rate=1),
    Scenario("breaks a tenth", 1 / 10, candidate_rate=1),
)
_scenario = [UNCHANGED]


@model(name="erring")
def chat(messages: list[dict[str, str]]) -> dict[str, str]:
    side, case, _ = messages[0]["content"].split()
    errs = _chance.random() < _scenario[0].error_rate(int(case), candidate=side == "new")
    return {"role": "assistant", "content": "wrong" if errs else "right"}


def _asking(side: str) -> Callable[[int], list[str]]:
    def decide(case: int) -> list[str]:
        asked = (f"{side} {case} {decision}" for decision in range(DECISIONS))
        return [chat([{"role": "user", "content": text}])["content"] for text in asked]

    return agent(name="decider")(decide)


old, new = _asking("old"), _asking("new")


def passes(run: Run) -> bool:
    return "wrong" not in run.output


@cache
def _failed_runs(scenario: Scenario) -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        replay_engine.configure(log=f"{folder}/log.db", strict=True)
        for case in range(RUNS):
            while "wrong" not in old(case):
                pass
        replay_engine.flush()
        runs = (replay_engine.load_run(entry.id) for entry in replay_engine.list_runs())
        return [run for run in runs if not passes(run)]


def replayed(scenario: Scenario) -> Iterator[CheckResult]:
    candidate = old if scenario is UNCHANGED else new
    for run in _failed_runs(scenario):
        options = {"fork_at": 1, "repeat": REPEAT, "control": old, "check": passes}
        yield from replay_engine.replay_run(run, candidate, "live", **options).checks


def simulated(scenario: Scenario) -> Iterator[CheckResult]:
    for case in range(RUNS):
        candidate, control = (
            [float(all(_chance.random() >= rate for _ in range(DECISIONS))) for _ in range(REPEAT)]
            for rate in (scenario.error_rate(case, candidate=side) for side in (True, False))
        )
        gain = sum(candidate) - sum(control)
        yield CheckResult(
            check="passes",
            outcome="fixed" if gain > 0 else "broken" if gain < 0 else "same",
            recorded=0,
            candidate_scores=tuple(candidate),
            control_scores=tuple(control),
            boolean=True,
            sampled=True,
        )


def start(scenario: Scenario, seed: int) -> None:
    _scenario[0] = scenario
    _chance.seed(f"{seed} {scenario.name}")


def answers(
    scenario: Scenario, results: Callable[[Scenario], Iterator[CheckResult]], trials: int, seed: int
) -> Counter[str]:
    start(scenario, seed)
    return Counter(summarise("passes", list(results(scenario))).answer for _ in range(trials))


@click.command(help=__doc__)
@click.option("--simulated", "is_simulated", is_flag=True)
@click.option("--trials", type=click.IntRange(1), help="[default: 2000 simulated, or else 300]")
@click.option("--seed", default=1, show_default=True)
def main(is_simulated: bool, trials: int | None, seed: int) -> None:
    trials = trials or (2000 if is_simulated else 300)
    words, found = ("better", "worse", "same", "unknown"), {}
    print(f"{trials:,} trials, seed {seed}\n\n| the candidate | {' | '.join(words)} |")
    for scenario in SCENARIOS if is_simulated else (UNCHANGED, FIX):
        counts = answers(scenario, simulated if is_simulated else replayed, trials, seed)
        found[scenario] = {word: counts[word] / trials for word in words}
        shares = " | ".join(f"{share:.1%}" for share in found[scenario].values())
        print(f"| {scenario.name} | {shares} |", flush=True)
    false_alarms = found[UNCHANGED]["better"] + found[UNCHANGED]["worse"]
    sys.exit(false_alarms > 0.05 or found[FIX]["better"] < 0.95)


if __name__ == "__main__":
    main()
