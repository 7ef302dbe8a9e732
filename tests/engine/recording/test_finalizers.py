"""The garbage collector runs an agent's finalizers at any allocation, on any thread."""

import asyncio
import gc
import os
import subprocess
import sys
import textwrap

import pytest

from replay_engine import agent, configure, flush, list_runs, load_run, tool
from replay_engine.capture.finalizers import collecting
from replay_engine.recording import writer
from replay_engine.recording.setup import current_setup

CHURN = """
import asyncio, contextvars, gc
from replay_engine import agent, tool

variables = [contextvars.ContextVar(str(number)) for number in range(40)]
litter = []

def reuse_freed_memory():
    litter.extend(b"x" * size for size in range(480))

class Task(asyncio.Task):
    def __init__(self, loop, coro, **options):
        reuse_freed_memory()
        super().__init__(coro, loop=loop, **options)

@tool(effect="read")
def pages():
    try:
        yield from range(2)
    finally:
        reuse_freed_memory()

@tool(effect="write")
def release():
    reuse_freed_memory()

class Garbage:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        {finalizer}

@agent
async def churn():
    asyncio.get_running_loop().set_task_factory(Task)
    for threshold in list(range(1, 7)) * 20:
        gc.disable()
        {garbage}
        gc.set_threshold(gc.get_count()[0] + threshold)
        gc.enable()
        for variable in variables:
            variable.set([threshold])
        gc.set_threshold(700)
        assert [variable.get() for variable in variables] == [[threshold]] * 40
        gc.collect(0)
        await asyncio.sleep(0)

asyncio.run(churn())
print("survived")
"""


@tool(effect="read")
def echo(value):
    return value


@pytest.fixture(autouse=True)
def collected_by_hand():
    gc.disable()
    yield
    gc.enable()


def abandon(thing):
    cycle = [thing]
    cycle.append(cycle)


@pytest.mark.parametrize(
    ("finalizer", "garbage"),
    [
        # This is how the async clients of openai and anthropic close themselves.
        ("asyncio.get_running_loop().create_task(asyncio.sleep(0))", "Garbage()"),
        ("release()", "Garbage()"),
        ("pass", "setattr(g := Garbage(), 'pages', pages()); next(g.pages); del g"),
    ],
    ids=["starts a task", "calls a tool", "closes a generator"],
)
def test_a_finalizer_does_not_crash_the_interpreter(finalizer, garbage):
    script = CHURN.format(finalizer=finalizer, garbage=garbage)
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONMALLOC": "debug"},  # freed memory is overwritten
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr


def test_a_collection_is_known_from_inside_it():
    seen = []

    class Witness:
        def __del__(self):
            seen.append(collecting())

    Witness()
    abandon(Witness())
    gc.collect()
    assert [*seen, collecting()] == [False, True, False]


def test_another_runs_abandoned_task_does_not_end_the_recording_of_this_one():
    @agent
    async def stuck():
        await asyncio.Event().wait()

    @agent
    def busy():
        gc.collect()
        return echo("after")

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    abandon(loop.create_task(stuck()))
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    assert flush()

    configure(topic="busy")
    busy()
    assert flush()
    [listed] = list_runs()
    assert [step.result for step in load_run(listed.id).steps] == ["after"]


def test_a_run_that_is_collected_on_the_writers_thread_does_not_wait_for_it(monkeypatch):
    @agent
    def talk():
        yield from "abc"

    monkeypatch.setattr(writer, "STALL_SECONDS", 600)
    next(talking := talk())
    abandon(talking)
    del talking
    current_setup().writer.submit(gc.collect)

    assert flush(30)
    assert flush(30)
    [listed] = list_runs()
    assert load_run(listed.id).output == ["a"]


def test_a_run_may_be_collected_at_any_line_of_another():
    script = """
        import gc, sys
        from replay_engine import agent, flush, list_runs

        @agent
        def talk():
            yield from "abc"

        @agent
        def other():
            pass

        def collect_at(line):
            def trace(frame, event, _):
                nonlocal line
                if (line := line - (event == "line")) == 0:
                    gc.collect(0)
                return trace

            next(talking := talk())
            cycle = [talking]
            cycle.append(cycle)
            del talking, cycle
            sys.settrace(trace)
            other()
            sys.settrace(None)
            return line < 0

        other()
        gc.disable()
        lines = next(line for line in range(1, 10_000) if not collect_at(line))
        gc.collect()
        assert flush()
        print(lines > 100, [run.status for run in list_runs()] == ["ok"] * (2 * lines + 1))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.stdout, done.stderr) == ("True True\n", "")
