"""Captures ADK's tools, with what they do to the session's state and to the event's actions.

A function tool's step is its function alone, so that validation and confirmation run again in a
replay. For any other tool it is the whole of `run_async`.
"""

import inspect
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap, wrap_subclasses
from replay_engine.adapters.registry import remember_tools
from replay_engine.adapters.tools import FrameworkToolCall, module_of
from replay_engine.capture.boundary import guarded
from replay_engine.capture.signatures import Signature
from replay_engine.capture.tool_state import ToolState
from replay_engine.finalizers import context_value

_OWN = "google.adk.tools."
_INTERNAL = ("transfer_to_agent_tool", "exit_loop_tool", "set_model_response_tool", "_node_tool")

_running: ContextVar[tuple[Any, Any]] = ContextVar("replay_engine_adk_tool", default=(None, None))
"""The tool whose `run_async` is running, and its context."""


def patch(module: ModuleType) -> None:
    wrap_subclasses(module.BaseTool, {"run_async": _run_async})


def patch_functions(module: ModuleType) -> None:
    def initialise(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> None:
        method(tool, *args, **kwargs)
        remember_tools([tool])  # ADK wraps a plain function anew for each request.

    wrap(module.FunctionTool, "__init__", initialise)
    if hasattr(module.FunctionTool, "_invoke_callable"):
        wrap(module.FunctionTool, "_invoke_callable", _invoke_function)


async def _run_async(method: Any, tool: Any, /, *args: Any, **given: Any) -> Any:
    execute, context = partial(method, tool, *args, **given), given.get("tool_context")
    call = None
    with guarded():
        # An override that calls `super()` is still one call.
        is_inner = _running.get()[0] is tool and _running.get()[1] is context
        if not is_inner and not _has_inner_step(tool, method):
            call = _described(tool, getattr(tool, "func", method), lambda: given["args"], context)
    with context_value(_running, (tool, context)):
        return await (call.amake(execute) if call else execute())


async def _invoke_function(method: Any, tool: Any, /, target: Any, args_to_call: Any) -> Any:
    def arguments() -> dict[str, Any]:
        signature = Signature(target)
        return signature.named(signature.bind((), args_to_call), defaults=True)

    execute, (running, context) = partial(method, tool, target, args_to_call), _running.get()
    call = None
    with guarded():
        # Any other function decides whether the call needs a confirmation.
        if target is tool.func and running is tool:
            call = _described(tool, target, arguments, context)
    return await (call.amake(execute) if call else execute())


def _has_inner_step(tool: Any, method: Any) -> bool:
    """Whether the step is made further in: around the tool's function, or by the MCP client."""
    if module_of(method).startswith(f"{_OWN}mcp_tool"):
        return True
    function = getattr(tool, "func", None)
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    calls_function = module_of(method) == f"{_OWN}function_tool"
    return calls_function and hasattr(tool, "_invoke_callable") and not yields


def _described(tool: Any, function: Any, arguments: Any, context: Any) -> FrameworkToolCall:
    def actions() -> Any:
        context.state.has_delta()  # This finds what the tool has changed inside a list or a dict.
        return context.actions

    is_agent = module_of(function) == f"{_OWN}agent_tool"
    return FrameworkToolCall(
        tool.name,
        arguments,
        [function],
        context=lambda: {"state": context.state.to_dict()},
        classes=lambda: [type(context.actions), type(context.user_content)],
        sub_agent=tool.agent.name if is_agent else None,
        internal=module_of(function).removeprefix(_OWN) in _INTERNAL,
        state={
            "actions": ToolState(actions),
            "state": ToolState(lambda: context._invocation_context.session.state),
        },
        since=2,
        named_as_declared=True,
    )
