"""Switches the sandbox on for a whole process, and refuses calls that belong to no run."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from replay_engine.adapters import registry
from replay_engine.calls import Call, ToolInvocation
from replay_engine.capture import child_processes
from replay_engine.capture.boundary import guard_calls_outside_runs
from replay_engine.capture.branches import calling_line
from replay_engine.errors import RefusedError
from replay_engine.finalizers import collecting
from replay_engine.options import ReplayOptions
from replay_engine.permission import is_permitted
from replay_engine.replaying.replayer import Replayer
from replay_engine.replaying.sandbox import current_replayer, files, network, programs
from replay_engine.replaying.sandbox.clock import pinned_wall_clock
from replay_engine.replaying.sandbox.databases import copying_databases
from replay_engine.replaying.sandbox.open_files import containing_open_files
from replay_engine.replaying.sandbox.overlay import scratch_folder
from replay_engine.replaying.sandbox.side_effects import allowing_writes
from replay_engine.replaying.sandbox.variables import variables_for, variables_set
from replay_engine.runs.details import RunDetails
from replay_engine.runs.run import Stop

_lock = threading.Lock()
_open_replays = 0
_process = 0
_patches = ExitStack()
_forever = ExitStack()
_active: set[Replayer] = set()
_kernel_notes: list[str] = []


def enter_replay(options: ReplayOptions) -> None:
    """Sandboxes this process for good, at the kernel too. For workers.

    Call it on the main thread, before the candidate is imported.
    """
    from replay_engine.replaying.sandbox import kernel

    _forever.enter_context(replaying(options))
    hosts = [network.AllowedHost.parse(host) for host in options.allow_hosts]
    network_gap = kernel.confine_network(hosts)
    files_gap = kernel.confine_files([scratch_folder(), *options.allow_write])
    _kernel_notes.extend(filter(None, (network_gap, files_gap)))
    files.include_engine()
    if files_gap is None:
        programs.trust_kernel()


@contextmanager
def replaying(options: ReplayOptions) -> Iterator[None]:
    """Sandboxes this process for the length of the block, without the kernel. Calls may overlap."""
    global _open_replays, _process
    with network.refusing_connections(options.allow_hosts), allowing_writes(options.allow_write):
        with _lock:
            if options.allow_hosts:
                from replay_engine.replaying.sandbox.model_traffic import watch_sockets

                watch_sockets(_stop_at_model_call)
            if not _open_replays:
                _process = os.getpid()
                registry.install()
                with ExitStack() as stack:
                    stack.enter_context(guard_calls_outside_runs(_refuse_outside_run))
                    registry.guard_uncaptured()
                    programs.refuse_programs()
                    overlay = stack.enter_context(files.discarding_writes())
                    stack.enter_context(copying_databases())
                    stack.enter_context(containing_open_files(overlay))
                    stack.enter_context(child_processes.marking_child_processes())
                    stack.enter_context(pinned_wall_clock())
                    _patches.enter_context(stack.pop_all())
            _open_replays += 1
        promotions = _promotions()
        try:
            yield
        finally:
            if _open_replays == 1:
                # Left for later, the finalizers of the candidate's garbage would run for real.
                gc.collect(1 if _promotions() == promotions else 2)
            with _lock:
                _open_replays -= 1
                if not _open_replays:
                    _patches.close()


@contextmanager
def importing(options: ReplayOptions, recorded: RunDetails) -> Iterator[None]:
    """Sandboxes imports of the user's code. Later replays find the files that they made."""
    with replaying(options), variables_set(variables_for(recorded, options)):
        yield
        if overlay := files.active_overlay():
            with files.real_files():
                overlay.save_as_base()


@contextmanager
def active_attempt(replayer: Replayer) -> Iterator[None]:
    """Registers the attempt, so that it becomes unjudged if a tool is called outside any run.

    That covers calls from other threads and from child processes, while the block lasts.
    """
    before = len(child_processes.refused_in_children())
    _active.add(replayer)
    try:
        yield
    finally:
        _active.discard(replayer)
        if refused := child_processes.refused_in_children()[before:]:
            why = f"{refused[0]} was called in a child process, and refused"
            replayer.stop = Stop("escaped", f"{why}. Put @tool around what starts the process")


def process_notes() -> list[str]:
    """Notes for the report: gaps in the kernel's sandbox, and refusals not yet reported."""
    return _kernel_notes + network.take_refusals()


def _promotions() -> int:
    """How often the older generations were collected. If that grew, a full collection is needed."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def _stop_at_model_call(endpoint: str) -> None:
    own = current_replayer()
    why = f"a model call ({endpoint}) was not captured, and left through --allow-host"
    for replayer in [own] if own else list(_active):
        replayer.set_stop(Stop("escaped", f"{why}. Put @model around it, and record again"))


def _refuse_outside_run(call: Call) -> None:
    # Reading a value is harmless. A judge or a live model makes its model calls with no run.
    if call.kind == "value" if isinstance(call, ToolInvocation) else is_permitted():
        return
    if os.getpid() != _process:
        child_processes.refuse_in_child(call)
    what = call.name if isinstance(call, ToolInvocation) else "a model"
    line = calling_line()
    how, remedy = "with no run", "Start its thread inside the run"
    if collecting():
        how, remedy = "by the garbage collector", "Make the call before the agent returns"
    why = f"{what} was called {how}{f' from {line}' if line else ''}, and refused"
    affected = list(_active)
    for replayer in affected:
        replayer.set_stop(Stop("escaped", f"{why}. {remedy}"))
    if not affected:
        network.note_refusal(f"a call of {what}")
    raise RefusedError(f"This process is replaying: {why}.")
