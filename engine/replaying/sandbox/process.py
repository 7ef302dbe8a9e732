"""What changes for a whole process while it replays."""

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
from replay_engine.replaying.sandbox import network
from replay_engine.replaying.sandbox.clock import pinning
from replay_engine.runs.run import Stop

# SDKs refuse to start without a key, although an offline replay sends nothing.
_KEY_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AZURE_OPENAI_API_KEY",
    "CEREBRAS_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GEMINI_API_KEY",
    "GROQ_API_KEY",
    "MISTRAL_API_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "TOGETHER_API_KEY",
    "XAI_API_KEY",
)
_DUMMY_KEY = "replay-engine-offline"

_lock = threading.Lock()
_users = 0
_process = 0
_shared = ExitStack()
_forever = ExitStack()
_active: set[Replayer] = set()
_limits: list[str] = []


def enter_replay(options: ReplayOptions) -> None:
    """Makes this a replaying process for good. Call it on the main thread, before any import."""
    from replay_engine.replaying.sandbox.kernel import confine

    _forever.enter_context(replaying(options))
    if shortfall := confine([network.AllowedHost.parse(host) for host in options.allow_hosts]):
        _limits.append(shortfall)


@contextmanager
def replaying(options: ReplayOptions) -> Iterator[None]:
    """Makes this a replaying process for a while, which the kernel cannot be part of."""
    global _users, _process
    with network.guarding(options.allow_hosts):
        with _lock:
            if not _users:
                _process = os.getpid()
                registry.install()
                with ExitStack() as stack:
                    stack.enter_context(guard_calls_outside_runs(_refuse_stray))
                    stack.enter_context(child_processes.marking_child_processes())
                    stack.enter_context(pinning())
                    if options.mode == "offline":
                        stack.enter_context(_dummy_keys())
                    _shared.enter_context(stack.pop_all())
            _users += 1
        promotions = _promotions()
        try:
            yield
        finally:
            if _users == 1:
                # Left for later, the finalizers of the candidate's garbage would run for real.
                gc.collect(1 if _promotions() == promotions else 2)
            with _lock:
                _users -= 1
                if not _users:
                    _shared.close()


@contextmanager
def attending(replayer: Replayer) -> Iterator[None]:
    """Counts an attempt among those that a call with no run casts doubt on."""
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
    """What the report should say of this process."""
    return _limits + network.take_refusals()


def _promotions() -> int:
    """How often objects have moved to the oldest generation, which is slow to collect."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def _refuse_stray(call: Call) -> None:
    # A judge, or a model that is asked for real, makes its own calls with no run.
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
    doubted = list(_active)
    for replayer in doubted:
        replayer.latch(Stop("escaped", f"{why}. {remedy}"))
    if not doubted:
        network.list_refusal(f"a call of {what}")
    raise RefusedError(f"This process is replaying: {why}.")


@contextmanager
def _dummy_keys() -> Iterator[None]:
    dummies = {name: _DUMMY_KEY for name in _KEY_VARIABLES if not os.environ.get(name)}
    if os.environ.get("GOOGLE_API_KEY"):
        dummies.pop("GEMINI_API_KEY", None)
    os.environ.update(dummies)
    try:
        yield
    finally:
        for name in dummies:
            if os.environ.get(name) == _DUMMY_KEY:
                del os.environ[name]
