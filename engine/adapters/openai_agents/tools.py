"""Captures the Agents SDK's tools: function, shell, patch, computer and custom tools.

A function tool's step lies inside the SDK's error handler, so an exception is recorded as such.
"""

import functools
import inspect
import json
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from replay_engine.adapters.patch import wrap
from replay_engine.adapters.tools import FrameworkToolCall, module_of
from replay_engine.capture.boundary import guarded
from replay_engine.capture.signatures import context_data
from replay_engine.capture.values.encode import store

_T = TypeVar("_T")

_Arguments = Callable[..., dict[str, Any]]
_OUTPUTS = ("ToolOutputText", "ToolOutputImage", "ToolOutputFileContent")


def patch_function_tools(module: ModuleType) -> None:
    wrap(module, "_invoke_function_tool_with_metadata", _invoke)


def copy_with(original: _T, **attributes: Any) -> _T:
    """A shallow copy with these attributes changed. Other runs share the original."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **attributes)
    return copy


def _invoke(function: Any, /, *, function_tool: Any, **call: Any) -> Any:
    with guarded():
        function_tool = _captured(function_tool)
    return function(function_tool=function_tool, **call)


def _captured(tool: Any) -> Any:
    if tool._mcp_server_ref is not None:
        return tool  # its step is made by the MCP client
    invoker = tool.on_invoke_tool
    if not isinstance(invoker, sys.modules["agents.tool"]._FailureHandlingFunctionToolInvoker):
        return copy_with(tool, on_invoke_tool=_as_step(tool, invoker, invoker))
    body = _as_step(tool, invoker._invoke_tool_impl, getattr(tool, "__wrapped__", None))
    return copy_with(tool, on_invoke_tool=copy_with(invoker, _invoke_tool_impl=body))


def _as_step(tool: Any, body: Any, own: Any) -> Any:
    call = functools.partial(
        FrameworkToolCall,
        functions=[own] if own else [],
        classes=lambda: [getattr(sys.modules["agents.tool"], name) for name in _OUTPUTS],
        shown=lambda result: result if tool.output_json_schema else _shown(result),
        sub_agent=tool._agent_instance.name if tool._is_agent_tool else None,
        # LiteLLM's way to give a structured output.
        internal=module_of(body) == "agents.run_internal.tool_execution",
    )

    # The SDK reads the annotations of `body` to choose the kind of context that it passes.
    @functools.wraps(body)
    async def step(context: Any, text: str) -> Any:
        described = call(
            tool.name, lambda: _arguments(text), context=partial(context_data, [context])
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


def patch_actions(module: ModuleType) -> None:
    for action, field, capture in (
        (module.ShellAction, "shell_tool", _shell),
        (module.LocalShellAction, "local_shell_tool", _shell),
        (module.CustomToolAction, "custom_tool", _custom),
        (module.ApplyPatchAction, "apply_patch_tool", _editor),
    ):
        wrap(action, "execute", partial(_execute, field, capture))
    wrap(module.ComputerAction, "_execute_action_and_capture", _computer)


def _execute(
    field: str, capture: Any, method: Any, action: Any, /, *, call: Any, **rest: Any
) -> Any:
    with guarded():
        call = copy_with(call, **{field: capture(getattr(call, field))})
    return method(action, call=call, **rest)


def _shell(tool: Any) -> Any:
    if tool.executor is None:
        return tool
    step = _action_step(tool.name, tool.executor, lambda request: _fields(request.data.action))
    return copy_with(tool, executor=step)


def _custom(tool: Any) -> Any:
    step = _action_step(tool.name, tool.on_invoke_tool, lambda _, text: {"input": text})
    return copy_with(tool, on_invoke_tool=step)


def _editor(tool: Any) -> Any:
    def arguments(operation: Any) -> dict[str, Any]:
        return {name: getattr(operation, name) for name in ("type", "path", "diff", "move_to")}

    def step(name: str, operation: Any) -> Any:
        return _action_step(tool.name, getattr(tool.editor, name), arguments)(operation)

    methods = {name: partial(step, name) for name in ("create_file", "update_file", "delete_file")}
    return copy_with(tool, editor=SimpleNamespace(**methods))


def _computer(method: Any, action: Any, computer: Any, tool_call: Any) -> Any:
    def arguments() -> dict[str, Any]:
        return {"actions": [_fields(each) for each in action._iter_actions(tool_call)]}

    return FrameworkToolCall("computer", arguments).amake(
        lambda: method(action, computer, tool_call)
    )


def _action_step(name: str, function: Any, arguments: _Arguments) -> Any:
    async def step(*args: Any) -> Any:
        async def execute() -> Any:
            result = function(*args)
            return await result if inspect.isawaitable(result) else result

        call = FrameworkToolCall(name, lambda: arguments(*args), [function], classes=_results)
        return await call.amake(execute)

    return step


def _results() -> list[type]:
    return [sys.modules["agents.tool"].ShellResult, sys.modules["agents.editor"].ApplyPatchResult]


def _fields(action: Any) -> dict[str, Any]:
    return {name: value for name, value in store(action).value.items() if value is not None}
