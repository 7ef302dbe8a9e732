"""Captures the Agents SDK's function tools.

A tool's step lies inside the SDK's error handler, so an exception is recorded as such.
"""

import functools
import json
import sys
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeVar

from replay_engine.adapters.patch import replace_attribute, wrap
from replay_engine.adapters.tools import FrameworkToolCall, module_of
from replay_engine.capture.boundary import capture_is_active, guarded
from replay_engine.capture.signatures import context_data
from replay_engine.capture.tool_state import ToolState

_T = TypeVar("_T")

_BODY = "_on_invoke_tool_impl"
_RUNNERS = ("agents._run_impl", "agents.run_internal.", "agents.realtime.")
_INVOKERS = ("_invoke_function_tool_with_metadata", "invoke_function_tool")
_OUTPUTS = ("ToolOutputText", "ToolOutputImage", "ToolOutputFileContent")


def patch(package: ModuleType) -> None:
    name = next((name for name in _INVOKERS if hasattr(package.tool, name)), None)
    if name is None:  # Before 0.9, the runner calls the tool's attribute itself.
        replace_attribute(
            package.FunctionTool, "on_invoke_tool", property(_get_invoker, _set_invoker)
        )
        return
    for module in (package.tool, package.run_internal.tool_execution):
        wrap(module, name, _invoke)


def copy_with(original: _T, **attributes: Any) -> _T:
    """A shallow copy with these attributes changed. Other runs share the original."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **attributes)
    return copy


def _invoke(function: Any, /, *, function_tool: Any, **call: Any) -> Any:
    with guarded():
        function_tool = copy_with(function_tool, on_invoke_tool=_captured(function_tool))
    return function(function_tool=function_tool, **call)


def _get_invoker(tool: Any) -> Any:
    if capture_is_active() and sys._getframe(1).f_globals.get("__name__", "").startswith(_RUNNERS):
        with guarded():
            return _captured(tool)
    return vars(tool)["on_invoke_tool"]


def _set_invoker(tool: Any, invoker: Any) -> None:
    vars(tool)["on_invoke_tool"] = invoker


def _captured(tool: Any) -> Any:
    """The tool's `on_invoke_tool`, with a step inside the SDK's error handler if that has one."""
    invoker = vars(tool)["on_invoke_tool"]
    body = getattr(invoker, "_invoke_tool_impl", None) or _closure(invoker).get(_BODY)
    if getattr(tool, "_mcp_server_ref", None) or module_of(body or invoker).startswith(
        "agents.mcp"
    ):
        return invoker  # Its step is made by the MCP client.
    if body is None:
        return _as_step(tool, invoker, invoker)
    step = _as_step(
        tool, body, getattr(tool, "__wrapped__", None) or _closure(body).get("the_func")
    )
    if not isinstance(invoker, FunctionType):
        return copy_with(invoker, _invoke_tool_impl=step)
    # Before 0.11, the error handler is a closure around the body.
    cells = tuple(map(CellType, (_closure(invoker) | {_BODY: step}).values()))
    return functools.wraps(invoker)(
        FunctionType(invoker.__code__, invoker.__globals__, closure=cells)
    )


def _closure(function: Any) -> dict[str, Any]:
    """The variables that a function of the SDK has captured, by name."""
    if not isinstance(function, FunctionType) or not function.__module__.startswith("agents."):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _as_step(tool: Any, body: Any, own: Any) -> Any:
    runs_agent = getattr(own, "__qualname__", "").startswith("Agent.as_tool.")
    sub_agent = getattr(tool, "_agent_instance", None) or (runs_agent and _closure(own)["self"])
    is_typed = getattr(tool, "output_json_schema", None)
    call = functools.partial(
        FrameworkToolCall,
        functions=[own] if own else [],
        classes=lambda: [getattr(sys.modules["agents.tool"], name) for name in _OUTPUTS],
        shown=lambda result: result if is_typed else _shown(result),
        sub_agent=sub_agent.name if sub_agent else None,
        # LiteLLM's way to give a structured output.
        internal=module_of(body).startswith(_RUNNERS),
    )

    # The SDK reads the annotations of `body` to choose the kind of context that it passes.
    @functools.wraps(body)
    async def step(context: Any, text: str) -> Any:
        described = call(
            tool.name,
            lambda: _arguments(text),
            context=partial(context_data, [context]),
            state={"context": ToolState(lambda: context.context)},
        )
        return await described.amake(lambda: body(context, text))

    return step


def _arguments(text: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": text}


def _shown(result: Any) -> Any:
    converted = sys.modules["agents.items"].ItemHelpers._convert_tool_output(result)
    return converted if isinstance(converted, str) else result
