"""Writes `v1.avro`: python -m tests.golden.suite.make

The file stands for the suites that users have committed, so once format 1 is released it is never
made again. A later format gets a file of its own beside it.
"""

from pathlib import Path

from replay_engine.runs.run import fold
from replay_engine.suites.writer import write_suite
from tests.support.scripted_runs import EPOCH_US, Script, healthy

PATH = Path(__file__).with_name("v1.avro")


def runs():
    def start(number):
        return {"id": f"019e7044-8800-7000-8000-{number:012}", "at": EPOCH_US + number * 10**6}

    tagged = healthy("get_order", "refund", tags={"tier": "gold"}, **start(1))
    nested = Script("planner", "Plan a trip to Zürich", **start(2))
    research = nested.model(calls=[("research", {})]).begin("research")
    nested.model("Go in May.", parent=2, agent="researcher").finish(research, "May").fail()
    killed = Script(**start(3))
    killed.begin("refund", {"amount": 10}, effect="write")
    return [fold([*tagged.events, tagged.late_tag(feedback="bad")]), nested.run, killed.run]


if __name__ == "__main__":
    write_suite(PATH, runs())
