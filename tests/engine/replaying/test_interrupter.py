"""A stop in a worker ends the attempt, though its parent still waits for the result."""

import asyncio
import queue
import threading

import pytest

from replay_engine import agent, areplay_run, replay_run, tool
from tests.support.recording import record

refund = tool(name="refund")(lambda amount: "paid")


def with_a_task(amount):
    async def work(results):
        results.put_nowait(refund(amount))

    @agent(name="clerk")
    async def clerk():
        results = asyncio.Queue()
        worker = asyncio.create_task(work(results))
        try:
            return await results.get()
        finally:
            await asyncio.gather(worker, return_exceptions=True)

    return clerk


def with_a_thread(amount):
    @agent(name="clerk")
    def clerk():
        results = queue.Queue()
        threading.Thread(target=lambda: results.put(refund(amount))).start()
        return results.get()

    return clerk


def ending(result):
    return result.verdict, result.candidate.stop.kind, result.divergences[0].path


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("build", [with_a_task, with_a_thread])
def test_the_miss_is_reported_and_not_a_time_out(build):
    result = replay_run(record(build(10)), build(1000), timeout=60)
    assert ending(result) == ("diverged", "miss", "/amount")


def test_the_callers_own_task_goes_on_afterwards():
    run = record(with_a_task(10))

    async def caller():
        result = await areplay_run(run, with_a_task(1000), timeout=60)
        await asyncio.sleep(0)
        return ending(result), asyncio.current_task().cancelling()

    assert asyncio.run(caller()) == (("diverged", "miss", "/amount"), 0)
