"""Inside a worker: load the candidate, enter its set-up, and make an attempt for each job."""

import asyncio
import contextvars
import functools
import inspect
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast

from replay_engine.calls import AmbientAnswers, Fetched
from replay_engine.capture.ambient import answer_outside_runs_from
from replay_engine.capture.fetches import finding_with
from replay_engine.capture.tools import agent_name
from replay_engine.consumers.workers import messages
from replay_engine.consumers.workers.fingerprint import code_digest, collect_prompt_files
from replay_engine.consumers.workers.messages import Channel, WorkerConfig
from replay_engine.doctor.libraries import loaded_libraries
from replay_engine.errors import CorruptRunError, UsageError
from replay_engine.replaying.attempt import Attempt, Breakpoints, adrive, drive
from replay_engine.replaying.job import Job, Resources
from replay_engine.replaying.sandbox.process import enter_replay
from replay_engine.store.history import Example, Precedent
from replay_engine.targets import load, own_line, raised

_WATCH_S = 0.1


def serve(channel: Channel) -> None:
    """Makes attempts until the parent sends `Shutdown`."""
    config = next(iter(channel), None)
    if not isinstance(config, WorkerConfig):
        return
    try:
        _Worker(config, channel).work()
    except UsageError as error:
        if config.debug:
            traceback.print_exc()
        channel.send(messages.LoadFailed(str(error)))
    except KeyboardInterrupt:
        channel.send(messages.DebuggerQuit())


class _ParentLookups:
    """Asks the parent, one question at a time. It is the worker's `History`."""

    def __init__(self, channel: Channel) -> None:
        self.answers: SimpleQueue[Any] = SimpleQueue()
        self._channel = channel
        self._lock = threading.Lock()

    def fetch(self, key: str, held_by: str | None) -> Fetched | None:
        return cast(Fetched | None, self._ask(messages.Lookup("fetch", (key, held_by))))

    def precedent(self, key: bytes) -> Precedent:
        return cast(Precedent, self._ask(messages.Lookup("precedent", (key,))))

    def examples(self, scope: str, tool: str) -> list[Example]:
        return list(self._ask(messages.Lookup("examples", (scope, tool))))

    def _ask(self, lookup: messages.Lookup) -> Any:
        with self._lock:
            self._channel.send(lookup)
            return self.answers.get()


class _Worker:
    def __init__(self, config: WorkerConfig, channel: Channel) -> None:
        self._config = config
        self._channel = channel
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._permits: SimpleQueue[bool] = SimpleQueue()
        self._parent = _ParentLookups(channel)
        self._for_life = ExitStack()
        self._for_life.enter_context(finding_with(functools.cache(self._parent.fetch)))
        self._deadlines: dict[str, tuple[float, int, Attempt]] = {}
        """By attempt: when it is overdue, and the thread that it runs in."""
        self._loop: asyncio.AbstractEventLoop | None = None
        """The event loop, if attempts share it."""
        self._announced = False
        self._first_job = threading.Event()
        self._ambient: Sequence[AmbientAnswers] = ()
        """Answers for calls outside any run, from the first run that this worker is given."""
        enter_replay(config.options)
        threading.Thread(target=self._receive, daemon=True).start()
        threading.Thread(target=self._watch_deadlines, daemon=True).start()

        sys.path.insert(0, os.getcwd())
        with collect_prompt_files() as prompts:
            self._candidate = _load_agent("--agent", config.agent)
            self._control = _load_agent("--control", config.options.control)
            self._resources = Resources.load(config.options, self._parent)
            self._setup: Any = _load_setup(config.setup) if config.setup else None
        modules = [target.partition(":")[0] for target in (config.agent, config.setup) if target]
        self._ready = messages.WorkerReady(
            agent_name(self._candidate) if self._candidate else None,
            code_digest(modules, prompts, Path.cwd()),
            loaded_libraries(),
        )

    def work(self) -> None:
        answer_outside_runs_from(self._first_ambient)
        async_setup = hasattr(type(self._setup), "__aenter__")
        with ExitStack() as stack:
            if self._setup is not None and not async_setup:
                with self._setup_errors():
                    stack.enter_context(self._setup)
            if async_setup or _needs_event_loop(self._candidate):
                # Not `asyncio.run`, which waits for whatever the candidate has left behind.
                loop = asyncio.new_event_loop()
                asyncio.set_event_loop(loop)
                loop.run_until_complete(self._work_on_loop(async_setup))
            else:
                self._work_in_threads()

    def take(self) -> bool:
        """Asks the parent for a live call. Requests are alike, so any thread may get any permit."""
        self._channel.send(messages.CallRequest())
        return self._permits.get()

    def _announce_ready(self) -> None:
        if not self._announced:
            self._announced = True
            self._channel.send(self._ready)

    def _first_ambient(self) -> Sequence[AmbientAnswers]:
        """Waits for the first job, whose run answers a set-up that connects to an MCP server."""
        self._announce_ready()
        self._first_job.wait()
        return self._ambient

    def _work_in_threads(self) -> None:
        self._announce_ready()
        threads = ThreadPoolExecutor(self._config.slots)
        for job in iter(self._jobs.get, None):
            if self._config.slots == 1:
                # In the main thread, because the set-up may have made objects that are tied to it.
                contextvars.copy_context().run(self._attempt, job)
            else:
                threads.submit(contextvars.copy_context().run, self._attempt, job)

    async def _work_on_loop(self, async_setup: bool) -> None:
        loop = asyncio.get_running_loop()
        waiter, threads = ThreadPoolExecutor(1), ThreadPoolExecutor(self._config.slots)
        running: set[asyncio.Future[None]] = set()
        async with AsyncExitStack() as stack:
            if async_setup:
                with self._setup_errors():
                    await stack.enter_async_context(self._setup)
            if _needs_event_loop(self._candidate):
                self._loop = loop if self._config.slots > 1 else None
            else:
                if self._candidate is not None and self._ready.name is None:
                    self._candidate = _with_results_awaited_on(loop, self._candidate)
                if self._control is not None:
                    self._control = _with_results_awaited_on(loop, self._control)
            self._announce_ready()
            while job := await loop.run_in_executor(waiter, self._jobs.get):
                if _needs_event_loop(self._candidate):
                    running.add(loop.create_task(self._attempt_on_loop(job)))
                else:
                    context = contextvars.copy_context()
                    running.add(loop.run_in_executor(threads, context.run, self._attempt, job))
                running = {future for future in running if not future.done()}
                if len(running) >= self._config.slots:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    def _attempt(self, job: Job) -> None:
        with self._attempt_scope(job) as attempt:
            drive(attempt, self._agent_for(job))

    async def _attempt_on_loop(self, job: Job) -> None:
        with self._attempt_scope(job) as attempt:
            await adrive(attempt, self._agent_for(job))

    def _agent_for(self, job: Job) -> Callable[..., Any] | None:
        return (self._control if job.role == "control" else None) or self._candidate

    @contextmanager
    def _attempt_scope(self, job: Job) -> Iterator[Attempt]:
        config, started, failure = self._config, time.monotonic(), None
        breaks = Breakpoints(config.break_at, config.break_on_divergence)
        attempt = Attempt(
            job,
            self._channel.send,
            self._resources,
            budget=self if config.capped else None,
            breaks=breaks if job.role == "candidate" else Breakpoints(),
        )
        self._channel.send(messages.AttemptStarted(job.attempt_id))
        if not config.interactive:
            deadline = started + (config.timeout or math.inf)
            self._deadlines[job.attempt_id] = (deadline, threading.get_ident(), attempt)
        try:
            yield attempt
        except BaseException as error:
            if config.interactive and isinstance(error, KeyboardInterrupt):
                self._channel.send(messages.DebuggerQuit())
            elif config.debug:
                traceback.print_exc()
            failure = f"the attempt {raised(error)}"
        self._deadlines.pop(job.attempt_id, None)
        carried = job.carried and job.carried.for_next_turn()
        self._channel.send(
            messages.AttemptFinished(job.attempt_id, time.monotonic() - started, failure, carried)
        )

    @contextmanager
    def _setup_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            raise UsageError(f"--setup {self._config.setup} {raised(error)}") from error

    def _receive(self) -> None:
        for message in self._channel:
            if isinstance(message, messages.CallPermit):
                self._permits.put(message.allowed)
            elif isinstance(message, messages.LookupAnswer):
                self._parent.answers.put(message.found)
            else:
                if isinstance(message, Job) and not self._first_job.is_set():
                    with suppress(CorruptRunError):  # its attempt will report that
                        self._ambient = message.baseline.typed_details.ambient
                self._first_job.set()
                self._jobs.put(message if isinstance(message, Job) else None)
        os._exit(1)

    def _watch_deadlines(self) -> None:
        """Gives up each attempt that outlasts the time-out. Runs in a thread of its own."""
        pause = threading.Event()
        while not pause.wait(_WATCH_S):
            for attempt_id, (deadline, thread, attempt) in self._deadlines.copy().items():
                is_stuck = attempt.is_stuck
                if not (is_stuck or time.monotonic() >= deadline):
                    continue
                if not self._deadlines.pop(attempt_id, None):
                    continue
                if is_stuck:
                    attempt.give_up("it did not end after its stop")
                    self._channel.send(messages.AttemptOverdue(attempt_id, None, ended=True))
                elif self._loop is not None:
                    # If another attempt is blocking the loop, this one is not to blame.
                    self._loop.call_soon_threadsafe(self._time_out, attempt, None)
                else:
                    frame = sys._current_frames().get(thread)
                    self._time_out(attempt, frame and own_line(traceback.extract_stack(frame)))

    def _time_out(self, attempt: Attempt, where: str | None) -> None:
        self._channel.send(messages.AttemptOverdue(attempt.job.attempt_id, where))
        # It may wake before this worker is replaced, and must then make no more calls.
        attempt.give_up("it outlasted --timeout")


def _with_results_awaited_on(loop: asyncio.AbstractEventLoop, wrapper: Callable[..., Any]) -> Any:
    """If the plain `wrapper` returns a coroutine, runs that on `loop`, which has the set-up."""

    @functools.wraps(wrapper)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = wrapper(*args, **kwargs)
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(result, loop).result()
        return result

    return call


def _needs_event_loop(candidate: Callable[..., Any] | None) -> bool:
    functions = (candidate, type(candidate).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in functions)


def _load_agent(flag: str, target: str | None) -> Callable[..., Any] | None:
    if target is None:
        return None
    candidate: Callable[..., Any] = load(flag, target)
    if not callable(candidate):
        kind = type(candidate).__name__
        raise UsageError(f"{flag} {target} is of type {kind}. Name a function that runs the agent.")
    return candidate


def _load_setup(target: str) -> Any:
    """A context manager, sync or async, that is not entered yet."""
    setup = load("--setup", target)
    if inspect.isgeneratorfunction(setup):
        setup = contextmanager(setup)
    elif inspect.isasyncgenfunction(setup):
        setup = asynccontextmanager(setup)
    # What `@contextmanager` returns is callable too, as a decorator.
    if callable(setup) and not _is_context_manager(setup):
        try:
            setup = setup(*_lifespan_arguments(setup))
        except Exception as error:
            raise UsageError(f"--setup {target} {raised(error)}") from error
    if not _is_context_manager(setup):
        if inspect.iscoroutine(setup):
            setup.close()
        raise UsageError(
            f"--setup {target} gave a {type(setup).__name__}, not a context manager. Write it "
            "with @contextmanager or @asynccontextmanager, and yield once."
        )
    return setup


def _lifespan_arguments(setup: Callable[..., Any]) -> list[object]:
    """An ASGI lifespan takes the application. It gets its module's `app`, or else `None`."""
    parameters = inspect.signature(setup).parameters.values()
    if sum(one.default is one.empty and one.kind < one.VAR_POSITIONAL for one in parameters) != 1:
        return []
    return [getattr(inspect.getmodule(setup), "app", None)]


def _is_context_manager(value: object) -> bool:
    return hasattr(type(value), "__enter__") or hasattr(type(value), "__aenter__")
