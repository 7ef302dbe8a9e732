"""How many candidates reach their end past the recording, and how often is history right?

    python -m benchmarks.past_the_recording [tau1-airline.gpt-4o.jsonl]

The file holds tau-bench's airline runs: one model tried each task four times. Each trial is
recorded through an agent that acts it out. It is then replayed in live mode against a scripted
model that acts out each other trial of its task, and that other trial is hidden from history. The
one stub knows no tool: it answers any write, any tool without an effect, and the user's turns.

Exits 1 unless at least 70% reach their end, and at least 99% of borrowed answers are the true ones.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import replay_engine
from benchmarks.effects import DEFAULT, HERE
from replay_engine import Run, agent, call_tool, current_run, model, recorded
from replay_engine.options import ReplayOptions, ReplayPlan
from replay_engine.replaying.attempt import Attempt, drive
from replay_engine.replaying.job import Job, Resources
from replay_engine.rules import Rules
from replay_engine.runs.run import fold
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import load_settings
from replay_engine.store.history import HistoryIndex

Message = dict[str, Any]
POLICIES = {
    "The recording alone": "stop",
    "History": "history",
    "Generic stubs": "stub",
    "History and generic stubs": "history,stub",
}
_acted: list[Message] = []
"""The messages of the trial that the model, and while recording also the world, act out."""


@model(name="actor")
def chat(messages: list[Message]) -> Message:
    turn = int(messages[0]["content"])
    return [message for message in _acted if message["role"] == "assistant"][turn]


def _true_answers(messages: Sequence[Message], role: str) -> list[str]:
    return [message["content"] for message in messages if message["role"] == role]


@recorded
def next_message(turn: int) -> str:
    return str(_true_answers(_acted, "user")[turn])


@agent(name="airline")
def act() -> None:
    """Its requests hold only the turn's number, which is all that the scripted model reads."""
    results, heard = iter(_true_answers(_acted, "tool")), 0
    for turn in range(len(_true_answers(_acted, "assistant"))):
        calls = chat([{"role": "user", "content": str(turn)}]).get("tool_calls") or ()
        for call in (call["function"] for call in calls):
            call_tool(call["name"], json.loads(call["arguments"]), lambda: next(results))
        if not calls and (heard := heard + 1) < len(_true_answers(_acted, "user")):
            next_message(heard)


def generic_stub(**arguments: object) -> str:
    run = current_run()
    if run and run.step and getattr(run.step, "effect", None) == "read":
        raise replay_engine.MissError
    return "OK"


@dataclass(frozen=True)
class Trial:
    messages: list[Message]
    run: Run


def record(lines: Sequence[Message]) -> list[Trial]:
    for line in lines:
        _acted[:] = line["messages"]
        act()
    replay_engine.flush()
    ids = [entry.id for entry in replay_engine.list_runs()]
    return [
        Trial(line["messages"], replay_engine.load_run(run_id))
        for line, run_id in zip(lines, ids, strict=True)
    ]


def replayed(baseline: Run, acted: Trial, options: ReplayOptions, resources: Resources) -> Run:
    _acted[:] = acted.messages
    events: list[TraceEvent] = []
    job = Job(baseline, ReplayPlan(replay_id="benchmark", options=options))
    drive(Attempt(job, events.append, resources), act)
    return fold(events, options.rules)


def borrowed(candidate: Run, acted: Trial) -> Iterator[bool]:
    """For each borrowed answer, whether it is the one that the acted trial really got."""
    steps = (step for step in candidate.steps if step.kind == "tool")
    for step, true in zip(steps, _true_answers(acted.messages, "tool"), strict=False):
        if step.source == "history":
            yield step.result == true


def main(source: Path, quick: bool) -> int:
    if not source.is_file():
        sys.exit(f"There is no {source}. Give the path of tau-bench's airline runs.")
    lines = [json.loads(line) for line in source.read_text().splitlines()]
    os.environ["REPLAY_ENGINE_CONFIG"] = str(HERE / "effects.toml")
    declared = load_settings().rules.tools
    rules = Rules(tools=(replace(declared[0], stub=f"{__name__}:generic_stub"), *declared[1:]))
    with tempfile.TemporaryDirectory() as folder:
        replay_engine.configure(log=f"{folder}/log.db", strict=True)
        trials = record(lines)
    by_task = defaultdict(list)
    for line, trial in zip(lines, trials, strict=True):
        by_task[line["task_id"]].append(trial)
    tasks = list(by_task.values())[:: 5 if quick else 1]
    policies = dict(list(POLICIES.items())[-1 if quick else 0 :])
    counts = {name: Counter[str]() for name in policies}
    for task in tasks:
        for acted in task:
            others = (trial.run for trial in trials if trial is not acted)
            history = HistoryIndex(rules, None, others)
            for name, on_miss in policies.items():
                options = ReplayOptions(mode="live", fork_at=1, on_miss=on_miss, rules=rules)
                resources = Resources.load(options, history)
                for baseline in (trial.run for trial in task if trial is not acted):
                    candidate = replayed(baseline, acted, options, resources)
                    answers = list(borrowed(candidate, acted))
                    ended = candidate.status == "ok"
                    counts[name].update(
                        pairs=1, ended=ended, borrowed=len(answers), right=sum(answers)
                    )
    print("| answers from | candidates that reach their end | borrowed answers that are true |")
    print("|---|---|---|")
    for name, count in counts.items():
        reach = count["ended"] / count["pairs"]
        true = f"{count['right']:,} of {count['borrowed']:,}" if count["borrowed"] else ""
        print(f"| {name} | {reach:.0%} ({count['ended']} of {count['pairs']}) | {true} |")
    return 0 if reach >= 0.7 and count["right"] >= 0.99 * count["borrowed"] else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", nargs="?", type=Path, default=DEFAULT)
    parser.add_argument(
        "--quick", action="store_true", help="the last row, on a fifth of the tasks"
    )
    sys.exit(main(**vars(parser.parse_args())))
