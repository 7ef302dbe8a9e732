import asyncio
import json

import pytest

from replay_engine import agent, model, replay_run, tool
from tests.support.recording import record


@model
def think(messages):
    return {"role": "assistant", "content": json.dumps(messages)}


@tool
async def look(name):
    return name


def reporting(reports, parallel=True, answer="xy"):
    @agent
    async def support():
        yield "begun"
        if parallel:
            await asyncio.gather(look("a"), look("b"))
        else:
            await look("a")
            await look("b")
        for report in reports:
            yield report
        think([])
        for piece in answer:
            yield piece

    return support


@pytest.mark.parametrize(
    ("parallel", "candidate", "verdict"),
    [
        (True, reporting("ba"), "identical"),
        (True, reporting("bc"), "diverged"),
        (True, reporting("ab", answer="yx"), "diverged"),
        (False, reporting("ba", parallel=False), "diverged"),
    ],
)
def test_only_reports_of_parallel_tools_may_come_in_another_order(parallel, candidate, verdict):
    assert replay_run(record(reporting("ab", parallel)), candidate).verdict == verdict


def test_that_holds_when_all_reports_were_yielded_at_one_moment():
    def only_reporting(reports):
        @agent
        async def support():
            await asyncio.gather(look("a"), look("b"))
            for report in reports:
                yield report
            think([])

        return support

    assert replay_run(record(only_reporting("ab")), only_reporting("ba")).verdict == "identical"
