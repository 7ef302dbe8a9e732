"""Times each page of the dashboard over a large log. The target is 300 ms.

    python -m benchmarks.dashboard [--results 100000] [--runs 100000] [--steps 1000] [--kafka]

The log holds one replay of `--results` verdicts, a fifth of them diverged, and `--runs` recorded
runs of several agents. Five more have `--steps` steps, and a history that grows by 1 KB a turn.
Each visit goes to another of them, so that none is in the server's cache. The server is the real
command, in a process of its own. Exits 1 if any visit misses the target.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import httpx

from replay_engine.calls import Ending, ModelInvocation, Outcome, Request, Response, ToolInvocation
from replay_engine.clock import new_id, now_us
from replay_engine.diffing.verdicts import diff_runs
from replay_engine.log import open_log
from replay_engine.options import ReplayPlan
from replay_engine.recording.journal import Journal
from replay_engine.runs.details import RunDetails
from replay_engine.runs.run import fold
from replay_engine.schemas.results import Divergence, Verdict
from replay_engine.settings import Settings
from replay_engine.stored import Stored
from tests.kafka.servers import Broker

TARGET_MS = 300
TRIES = 5
TOOLS = ("get_order", "track_parcel", "find_invoice")
PLAN = ReplayPlan(replay_id="large", agent="shop:support", topic="traces", replay_topic="replays")


def conversation(turns, changed_turn=None, agent="support", **link):
    """The events of a run in which the model asks for one tool a turn."""
    events, messages = [], [{"role": "user", "content": "Check every order."}]
    journal = Journal(new_id(), events.append)
    journal.start(agent, Stored({"question": messages[0]["content"]}), **link)

    def answer(step, outcome):
        """A candidate's steps name the recorded steps that answered them, as in a replay."""
        if link and arguments["order"] >= 0:
            journal.answer(step, outcome, source="log", answered_by=step.index)
        else:
            journal.answer(step, outcome)

    for turn in range(turns):
        arguments = {"order": -1 if turn == changed_turn else turn}
        tool = TOOLS[turn % len(TOOLS)]
        function = {"name": tool, "arguments": json.dumps(arguments)}
        said = {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "function": function}]}
        asked = {"model": f"{agent}-model", "temperature": len(agent) / 10, "messages": messages}
        url = f"http://localhost/{agent}/v1/chat/completions"
        request = Request("POST", url, json.dumps(asked).encode())
        reply = {
            "model": f"{agent}-model-1",
            "choices": [{"message": said, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 250 * turn + 9, "completion_tokens": 20 + turn % 9},
        }
        step = journal.call(ModelInvocation("openai-chat", request, asked))
        response = Response(200, json.dumps(reply).encode(), {"content-type": "application/json"})
        answer(step, Outcome(response=response))
        result = f"Order {turn} has shipped. " * 45
        step = journal.call(ToolInvocation(tool, Stored(arguments), effect="read"))
        answer(step, Outcome(result=Stored(result)))
        messages += [said, {"role": "tool", "tool_call_id": f"c{turn}", "content": result}]
    journal.end(Ending("ok", Stored("All have shipped.")))
    return events


def recordings(count):
    templates = [conversation(1, agent=agent) for agent in ("support", "billing", "search")]
    for number in range(count):
        run_id = new_id()
        own = {"payload": json.dumps({"question": f"Where is order {number}?"})}
        for event in templates[number % len(templates)]:
            yield event.model_copy(update={"run_id": run_id, **({} if event.seq else own)})


def results(count):
    start_us, details = now_us() - count * 1_000_000, PLAN.model_dump_json(exclude_defaults=True)
    for number in range(count):
        shared = {"replay_id": "large", "run_id": new_id(), "attempt_id": new_id()}
        shared["timestamp_us"] = start_us + number * 1_000_000
        diverged, step = number % 5 == 0, number % 37 + 1
        if diverged:
            values = {"path": "/amount", "recorded": "10", "candidate": str(number)}
            tool = f"tool_{number % 7}"
            yield Divergence(
                **shared, **values, step=step, type="arguments_changed", tool=tool, counts=True
            )
        yield Verdict(
            **shared,
            name="support",
            verdict="diverged" if diverged else "identical",
            first_step=step if diverged else None,
            divergences=int(diverged),
            details=details,
        )


def add_long_run(log, turns):
    recorded = conversation(turns)
    link = {"baseline_id": recorded[0].run_id, "details": RunDetails(plan=PLAN)}
    candidate = conversation(turns, turns * 4 // 5, **link)
    log.append("traces", recorded)
    log.append("replays", candidate)
    log.append("results", diff_runs(fold(recorded), fold(candidate)).events())
    return recorded[0].run_id


def fill(location, sizes):
    """Returns the ids of the long runs."""
    with open_log(Settings(log=location), create=True) as log:
        for topic, events in (
            ("traces", recordings(sizes.runs)),
            ("results", results(sizes.results)),
        ):
            while batch := list(islice(events, 5000)):
                log.append(topic, batch)
        return [add_long_run(log, sizes.steps // 2) for _ in range(TRIES)]


def pages(long_run, group, sizes):
    return {
        "replays": "/",
        "one replay": "/replays/large",
        "its last page of runs": f"/replays/large?offset={sizes.results - 10}",
        "one group": f"/replays/large/groups/{group}",
        "long run, side by side": f"/replays/large/runs/{long_run}",
        "  a fold opened": f"/replays/large/runs/{long_run}?start=1&stop={sizes.steps // 2}",
        "recorded runs": "/runs",
        "  searched and filtered": "/runs?text=order+77&tool=get_order&status=ok",
        "long run, timeline": f"/runs/{long_run}",
        "  its last page": f"/runs/{long_run}?offset={max(sizes.steps - 100, 0)}",
        "  its last model step": f"/runs/{long_run}/steps/{sizes.steps // 2 * 2 - 1}",
        "metrics": "/metrics",
    }


def measure(url, long_runs, sizes):
    """Returns the slowest visit, in milliseconds."""
    visits = defaultdict(list)
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        began = time.perf_counter()
        while "loading" in client.get("/healthz").raise_for_status().text:
            time.sleep(0.2)
        print(f"State rebuilt from the log in {time.perf_counter() - began:.1f} s\n")
        group = client.get("/api/replays/large/groups").json()["items"][0]["key"]
        for long_run in long_runs:
            for name, address in pages(long_run, group, sizes).items():
                visits[name].append(client.get(address).raise_for_status())
    print(f"{'page':<26}{'first ms':>10}{'median ms':>11}{'worst ms':>10}{'KB':>7}")
    slowest = 0
    for name, responses in visits.items():
        times = [response.elapsed.total_seconds() * 1000 for response in responses]
        median, size = statistics.median(times), len(responses[0].content) // 1000
        print(f"{name:<26}{times[0]:>10.0f}{median:>11.0f}{max(times):>10.0f}{size:>7}")
        slowest = max(slowest, *times)
    return slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in (("results", 100_000), ("runs", 100_000), ("steps", 1000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--kafka", action="store_true", help="on a broker that it starts")
    sizes = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        location = stack.enter_context(Broker(folder)).url if sizes.kafka else f"{folder}/log.db"
        long_runs = fill(location, sizes)
        serve = [sys.executable, "-m", "replay_engine.consumers.cli", "serve", f"--log={location}"]
        with subprocess.Popen(
            [*serve, "--port=0"], cwd=folder, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                slowest = measure(
                    re.search(r"http\S+", server.stdout.readline())[0], long_runs, sizes
                )
                if (status := Path(f"/proc/{server.pid}/status")).exists():
                    peak = int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1])
                    print(f"\nPeak memory of the server: {peak // 1024} MB")
            finally:
                server.terminate()
    return int(slowest > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
