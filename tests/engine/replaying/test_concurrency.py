import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_engine import agent, areplay_run, is_replaying, replay_run, tool, uuid4
from tests.support.recording import record, record_all


@tool(effect="read")
def fetch(key):
    return f"{key}:{random.random()}"


@tool(effect="read")
async def slowly(seconds):
    await asyncio.sleep(seconds)
    return seconds


plans = st.recursive(
    st.sampled_from(["a", "b", "id"]),
    lambda inner: st.tuples(
        st.sampled_from(["in turn", "tasks", "to_thread", "pool", "threads"]),
        st.lists(inner, min_size=2, max_size=3),
    ),
    max_leaves=8,
)


async def act(plan):
    """Carries out a tree of calls, with other delays each time."""
    await asyncio.sleep(random.random() / 500)
    if isinstance(plan, str):
        return str(uuid4()) if plan == "id" else fetch(plan)
    how, parts = plan
    if how == "in turn":
        return [await act(part) for part in parts]
    if how == "tasks":
        return await asyncio.gather(*map(act, parts))
    if how == "to_thread":
        return await asyncio.gather(*(asyncio.to_thread(act_blocking, part) for part in parts))
    if how == "pool":
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(2) as pool:
            return await asyncio.gather(
                *(loop.run_in_executor(pool, act_blocking, p) for p in parts)
            )
    results = {}
    threads = [
        threading.Thread(target=lambda n=n, part=part: results.update({n: act_blocking(part)}))
        for n, part in enumerate(parts)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        await asyncio.to_thread(thread.join)
    return [results[n] for n in range(len(parts))]


def act_blocking(plan):
    return asyncio.run(act(plan))


@settings(max_examples=40)
@given(plans)
def test_any_interleaving_replays_as_identical(plan):
    @agent
    async def planner():
        return await act(plan)

    result = replay_run(record(planner), planner)
    assert (result.verdict, result.divergences) == ("identical", [])


def test_results_taken_as_they_complete_come_in_the_recorded_order():
    taken = []

    @tool(effect="read")
    async def finish_in(place):
        while len(taken) < place:
            await asyncio.sleep(0.01)
        return place

    @agent
    async def racing():
        taken.clear()
        for each in asyncio.as_completed([finish_in(place) for place in (2, 0, 1)]):
            taken.append(await each)
        return taken

    run = record(racing)
    assert (run.output, replay_run(run, racing).verdict) == ([0, 1, 2], "identical")


def test_pool_jobs_taken_as_they_complete_get_their_own_answers():
    nap = tool(name="nap", effect="read")(lambda seconds: time.sleep(seconds) or seconds)

    @agent
    def racing():
        with ThreadPoolExecutor(2) as pool:
            return sorted(
                job.result() for job in as_completed(pool.submit(nap, s) for s in (0.1, 0))
            )

    assert replay_run(record(racing), racing).verdict == "identical"


def test_a_call_that_timed_out_times_out_again():
    @agent
    async def impatient():
        try:
            return await asyncio.wait_for(slowly(60), 0.05)
        except TimeoutError:
            return "gave up"

    run = record(impatient)
    assert (run.steps[0].status, replay_run(run, impatient).verdict) == ("abandoned", "identical")


def test_hundreds_of_runs_at_once_stay_apart():
    shared = ThreadPoolExecutor(4)

    @agent
    async def serve(number):
        await slowly(0)
        return await asyncio.wrap_future(shared.submit(fetch, number))

    async def load():
        await asyncio.gather(*map(serve, range(200)))

    async def replay(runs):
        return await asyncio.gather(*(areplay_run(run, serve) for run in runs))

    runs = record_all(lambda: asyncio.run(load()))
    assert sorted(run.steps[1].arguments["key"] for run in runs) == list(range(200))
    assert all(run.steps[1].arguments["key"] == run.input["number"] for run in runs)
    assert {result.verdict for result in asyncio.run(replay(runs))} == {"identical"}
    shared.shutdown()


def test_a_telemetry_thread_is_not_part_of_the_run():
    def export():
        fetch("span")

    export.__module__ = "opentelemetry.sdk.trace.export"

    @agent
    def traced():
        thread = threading.Thread(target=export)
        thread.start()
        thread.join()

    assert record(traced).steps == []


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_candidate_that_hangs_is_given_up_on(asynchronous):
    release = threading.Event()

    @agent
    def hanging():
        fetch("a")
        return is_replaying() and release.wait(30)

    @agent(name="hanging")
    async def hanging_async():
        await asyncio.sleep(30)

    run = record(hanging)
    if asynchronous:
        result = asyncio.run(areplay_run(run, hanging_async, timeout=0.1))
    else:
        result = replay_run(run, hanging, timeout=0.5)
    assert (result.verdict, result.candidate.stop.kind) == ("unjudged", "timeout")
    assert not is_replaying()
    release.set()


def test_steps_of_tasks_in_different_tasks_are_parallel_whichever_ends_first():
    async def inner(key):
        return fetch(key)

    async def outer(key):
        await asyncio.sleep(0.02 * ((key == "a") == is_replaying()))
        return await asyncio.create_task(inner(key))

    @agent
    async def nested():
        return await asyncio.gather(outer("a"), outer("b"))

    run = record(nested)
    assert not run.steps[0].precedes(run.steps[1])
    assert replay_run(run, nested).verdict == "identical"


@pytest.mark.parametrize(("before", "verdict"), [(True, "identical"), (False, "unjudged")])
def test_a_write_that_the_agent_does_not_wait_for_is_not_overlooked(before, verdict):
    tasks = []

    @tool
    async def audit():
        pass

    def leaving(audits):
        @agent(name="leaving")
        async def leave():
            if audits:
                tasks.append(asyncio.create_task(audit()))
            await slowly(0.01)

        return leave

    assert replay_run(record(leaving(before)), leaving(True)).verdict == verdict


def test_answers_that_finished_together_are_handed_out_together():
    @tool(effect="read")
    async def search(number):
        await released.wait()
        return number

    @agent
    async def first_ones():
        nonlocal released
        released = asyncio.Event()
        asyncio.get_running_loop().call_later(0.02, released.set)
        tasks = [asyncio.create_task(search(number)) for number in range(3)]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return sorted(task.result() for task in done)

    released = None
    run = record(first_ones)

    assert (run.output, replay_run(run, first_ones).verdict) == ([0, 1, 2], "identical")
