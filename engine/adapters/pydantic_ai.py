"""Captures Pydantic AI's tools, in the innermost toolset: the one that really calls the function.

Validation, approval, prefixes and capabilities wrap that toolset, so they still run in a replay.
"""

import sys
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap_subclasses
from replay_engine.adapters.tools import FrameworkToolCall
from replay_engine.capture.boundary import current_state
from replay_engine.capture.signatures import context_data
from replay_engine.capture.tool_state import ToolState
from replay_engine.capture.values.encode import compare_as
from replay_engine.finalizers import context_value

_OWN = "pydantic_ai."
_running: ContextVar[tuple[int, int] | None] = ContextVar("replay_engine_toolset", default=None)


def patch(module: ModuleType) -> None:
    wrap_subclasses(module.AbstractToolset, {"call_tool": _call_tool})


def patch_results(module: ModuleType) -> None:
    compare_as(module.AgentRunResult, lambda result: result.output)


async def _call_tool(
    method: Any, toolset: Any, /, name: str, tool_args: Any, ctx: Any, tool: Any
) -> Any:
    # An override that calls `super()` is still one call.
    this = (id(toolset), id(ctx))
    if _running.get() == this or not _does_the_work(type(toolset)):
        return await method(toolset, name, tool_args, ctx, tool)
    if (ctx.tool_call_id or "").startswith("pyd_ai_"):
        current_state().add_issued_prefixes("pyd_ai_")
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    function = getattr(schema, "function", method)
    call = FrameworkToolCall(
        name,
        lambda: tool_args,
        [function],
        context=lambda: context_data([ctx]),
        state={"deps": ToolState(lambda: ctx.deps)} if ctx.deps is not None else {},
        classes=_classes,
        shown=_shown,
    )
    with context_value(_running, this):
        return await call.amake(lambda: method(toolset, name, tool_args, ctx, tool))


def _does_the_work(kind: type) -> bool:
    """True for function toolsets and the user's own, and false for wrappers, outputs and MCP."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith(_OWN)]
    nearest = next(base for base in bases if "call_tool" in vars(base))
    return nearest.__name__ in ("FunctionToolset", "AbstractToolset")


def _classes() -> list[Any]:
    messages = sys.modules["pydantic_ai.messages"]
    return [messages.ToolReturn, messages.BinaryContent, messages.FileUrl]


def _shown(result: Any) -> Any:
    parts = result if isinstance(result, list | tuple) else [result]
    if any(type(part).__module__.startswith(_OWN) for part in parts):
        return result
    try:
        return sys.modules["pydantic_ai.messages"].tool_return_ta.dump_python(
            result, mode="json", by_alias=True
        )
    except ValueError:
        return result
