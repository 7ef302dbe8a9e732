"""Stops in the debugger, in the candidate's own frame."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

from replay_engine.capture.boundary import in_scope
from replay_engine.capture.branches import user_frame


@dataclass(frozen=True, slots=True)
class Breakpoints:
    """Where to stop: before a step of the recording, or at the first difference."""

    at: int | None = None
    on_divergence: bool = False


class Debugger:
    """Stops one attempt at its breakpoints. With none set, it does nothing."""

    def __init__(self, breakpoints: Breakpoints) -> None:
        self.on_divergence = breakpoints.on_divergence
        self._at = breakpoints.at
        self._candidate_frame: FrameType | None = None

    def before_step(self, index: int, name: str, first_difference: str | None) -> None:
        if index == self._at:
            _debug(f"before step {index}, {name}")
        elif first_difference and self.on_divergence:
            _debug(f"at step {index}, {first_difference}")

    def at_different_ending(self) -> None:
        """Stops in the candidate's finished frame, when only its ending has differed."""
        if self._candidate_frame:
            _debug("the candidate has ended otherwise than the recording", self._candidate_frame)

    @contextmanager
    def keeping_frame(self, candidate: Callable[..., Any]) -> Iterator[None]:
        """Keeps the candidate's frame alive until the block ends, for `at_different_ending`."""
        code = getattr(inspect.unwrap(candidate), "__code__", None)

        def profile(frame: FrameType, event: str, argument: Any) -> None:
            if frame.f_code is code:
                self._candidate_frame = frame

        previous, thread = sys.getprofile(), threading.get_ident()
        sys.setprofile(profile)
        try:
            yield
        finally:
            if threading.get_ident() == thread:
                sys.setprofile(previous)
            self._candidate_frame = None


def _debug(why: str, frame: FrameType | None = None) -> None:
    """Calls the debugger that `PYTHONBREAKPOINT` names, by default in the user's current frame."""
    import pdb

    frame = frame or user_frame() or sys._getframe(1)
    print(f"replay-engine: {why!r}"[:2000], file=sys.stderr)
    stock = sys.breakpointhook is sys.__breakpointhook__ and pdb.set_trace.__module__ == "pdb"
    with in_scope(None):
        if stock and os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace"):
            _pdb_in(frame)
        else:
            _hook_in(frame)


def _pdb_in(frame: FrameType) -> None:
    import pdb

    debugger = pdb.Pdb(skip=["replay_engine.*"])
    debugger.reset()
    frames = [frame]
    while frames[-1].f_back:
        frames.append(frames[-1].f_back)
    debugger.botframe = frames[-1]
    debugger.interaction(frame, None)
    if debugger.quitting:
        raise KeyboardInterrupt
    if debugger.stoplineno != -1 or debugger.breaks:  # anything but a plain `continue`
        for each in frames:
            each.f_trace = debugger.trace_dispatch
        sys.settrace(debugger.trace_dispatch)


def _hook_in(frame: FrameType) -> None:
    # Other debuggers stop in their caller, so call them from a copy of the frame, with its file,
    # line and variables.
    code = compile("breakpoint()", frame.f_code.co_filename, "eval")
    call = code.replace(co_name=frame.f_code.co_name, co_firstlineno=frame.f_lineno)
    eval(call, frame.f_globals, frame.f_locals)
