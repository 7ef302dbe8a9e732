"""Stops in the debugger, in the candidate's own frame."""

import os
import sys
from dataclasses import dataclass
from types import FrameType

from replay_engine.capture.boundary import in_scope
from replay_engine.capture.branches import user_frame


@dataclass(frozen=True, slots=True)
class Breakpoints:
    """Where to stop: before a step of the recording, or at the first difference."""

    at: int | None = None
    on_divergence: bool = False


def debug(why: str, frame: FrameType | None = None) -> None:
    """Calls the debugger that `PYTHONBREAKPOINT` names."""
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
    # Other debuggers stop in their caller, so that is a double: same file, line and variables.
    code = compile("breakpoint()", frame.f_code.co_filename, "eval")
    double = code.replace(co_name=frame.f_code.co_name, co_firstlineno=frame.f_lineno)
    eval(double, frame.f_globals, frame.f_locals)
