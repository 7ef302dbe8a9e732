"""`replay_run`: a replay in the caller's own process, where breakpoints work."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

from replay_engine.capture.boundary import on_event_loop
from replay_engine.capture.fetches import finding_with
from replay_engine.capture.signatures import as_names, name_of
from replay_engine.capture.tools import is_async
from replay_engine.choices import Mode
from replay_engine.clock import new_id
from replay_engine.diffing.text import Judge
from replay_engine.diffing.verdicts import Result, diff_runs
from replay_engine.errors import UsageError
from replay_engine.options import ReplayOptions, ReplayPlan, parse_headers
from replay_engine.replaying.attempt import Attempt, Breakpoints, Candidate, adrive, drive
from replay_engine.replaying.live import preflight
from replay_engine.replaying.live.budget import CallBudget
from replay_engine.runs.run import Run, fold
from replay_engine.schemas.trace import TraceEvent
from replay_engine.settings import configured_settings
from replay_engine.store.fetches import find_fetch
from replay_engine.textfiles import read_text


def replay_run(
    run: Run, agent: Candidate | None = None, mode: Mode = "offline", **options: Any
) -> Result:
    """Tries `agent` on a recorded run and compares the two. Writes nothing to the log.

    The options are the flags of `replay-engine run`, as in `on_miss="error"` or
    `allow_host=["localhost:5432"]`. `system_prompt` is text or a `Path`, and `judge` a function.
    While it runs, the whole process refuses tool calls and connections that belong to no run.
    """
    if agent is not None and is_async(agent) and on_event_loop():
        raise UsageError("An event loop is running here. Use `await areplay_run(...)`.")
    replay = _InProcessReplay(run, agent, mode, options)
    with finding_with(replay.find_fetch):
        if replay.timeout is None:
            drive(replay.attempt, agent)
        else:
            replay.drive_for(replay.timeout)
    return replay.result()


async def areplay_run(
    run: Run, agent: Candidate | None = None, mode: Mode = "offline", **options: Any
) -> Result:
    """`replay_run` on the running event loop."""
    import asyncio

    replay = _InProcessReplay(run, agent, mode, options)
    try:
        async with asyncio.timeout(replay.timeout):
            with finding_with(replay.find_fetch):
                await adrive(replay.attempt, agent)
    except TimeoutError:
        pass  # the attempt has ended itself as interrupted
    return replay.result()


class _InProcessReplay:
    """Checks the arguments of `replay_run`, and turns them into an `Attempt`."""

    def __init__(self, run: Run, agent: Candidate | None, mode: Mode, given: dict[str, Any]):
        if not isinstance(run, Run):
            raise UsageError(f"Expected a Run, not {run!r}. Get one with load_run(run_id).")
        if agent is None and mode != "stepwise":
            raise UsageError("Only mode='stepwise' can replay without an agent.")
        if agent is not None and not callable(agent):
            raise UsageError(f"The agent must be a function, not {agent!r}.")
        self._agent = agent
        self.timeout: float | None = given.pop("timeout", None)
        max_calls = given.pop("max_calls", None)
        _check_limits(self.timeout, max_calls)
        budget = CallBudget(max_calls)
        self._judge = _judge(given.get("judge"), budget)
        if callable(given.get("judge")):
            given["judge"] = _reference(given["judge"])
        if "allow_host" in given:
            given["allow_hosts"] = as_names(given.pop("allow_host"))
        if isinstance(given.get("system_prompt"), os.PathLike):
            given["system_prompt"] = read_text(given["system_prompt"])
        breaks = Breakpoints(given.pop("break_at", None), given.pop("break_on_divergence", False))
        if isinstance(lines := given.pop("header", None) or (), Mapping):
            lines = [f"{name}: {value}" for name, value in lines.items()]
        given["headers"] = parse_headers(as_names(lines))
        settings = configured_settings()
        options = ReplayOptions.with_settings(settings, mode=mode, **given)
        self.find_fetch = partial(find_fetch, settings, None)
        preflight.check_run(run, options)
        plan = ReplayPlan(replay_id=new_id(), options=options, agent=agent and _reference(agent))
        self._events: list[TraceEvent] = []
        self.attempt = Attempt(run, plan, self._events.append, budget=budget, breaks=breaks)

    def drive_for(self, seconds: float) -> None:
        """Runs the attempt in a thread. If that hangs, it is left behind with its calls refused."""
        import threading

        arguments = (drive, self.attempt, self._agent)
        thread = threading.Thread(target=copy_context().run, args=arguments, daemon=True)
        thread.start()
        deadline = time.monotonic() + seconds
        while thread.is_alive() and not self.attempt.is_stuck and time.monotonic() < deadline:
            thread.join(min(deadline - time.monotonic(), 0.2))
        if thread.is_alive():
            self.attempt.give_up(f"the candidate did not finish within {seconds:g} s")

    def result(self) -> Result:
        options = self.attempt.plan.options
        candidate = fold(list(self._events), options.rules)
        return diff_runs(self.attempt.baseline, candidate, judge=self._judge)


def _check_limits(timeout: object, max_calls: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise UsageError(f"timeout is a number of seconds above zero, not {timeout!r}.")
    if max_calls is not None and not (isinstance(max_calls, int) and max_calls >= 0):
        raise UsageError(f"max_calls is a whole number from zero up, not {max_calls!r}.")


def _reference(function: Any) -> str:
    return f"{getattr(function, '__module__', '')}:{name_of(function)}"


def _judge(given: str | Callable[[str, str], Any] | None, budget: CallBudget) -> Judge | None:
    if given is None:
        return None
    from replay_engine.replaying.live.judges import as_judge, load_judge

    return as_judge(given) if callable(given) else load_judge(given, budget)
