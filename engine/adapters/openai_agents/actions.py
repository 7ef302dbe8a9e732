"""Captures the Agents SDK's shell, patch, computer and custom tools."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from replay_engine.adapters.openai_agents.tools import copy_with
from replay_engine.adapters.patch import wrap
from replay_engine.adapters.tools import FrameworkToolCall
from replay_engine.capture.boundary import guarded
from replay_engine.capture.values.encode import store

_Arguments = Callable[..., dict[str, Any]]


def patch(package: ModuleType) -> None:
    module = sys.modules.get("agents.run_internal.tool_actions") or package._run_impl
    for action, field, capture in (
        ("ShellAction", "shell_tool", _shell),
        ("LocalShellAction", "local_shell_tool", _shell),
        ("CustomToolAction", "custom_tool", _custom),
        ("ApplyPatchAction", "apply_patch_tool", _editor),
    ):
        if action != "CustomToolAction" or hasattr(package, "CustomTool"):
            wrap(getattr(module, action), "execute", partial(_execute, field, capture))
    computer = module.ComputerAction
    older = [
        name for name in ("_get_screenshot_sync", "_get_screenshot_async") if name in vars(computer)
    ]
    for name in older or ["_execute_action_and_capture"]:
        wrap(computer, name, _computer)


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
        return {
            name: getattr(operation, name, None) for name in ("type", "path", "diff", "move_to")
        }

    def step(name: str, operation: Any) -> Any:
        return _action_step(tool.name, getattr(tool.editor, name), arguments)(operation)

    methods = {name: partial(step, name) for name in ("create_file", "update_file", "delete_file")}
    return copy_with(tool, editor=SimpleNamespace(**methods))


def _computer(method: Any, action: Any, computer: Any, tool_call: Any) -> Any:
    def arguments() -> dict[str, Any]:
        actions = getattr(action, "_iter_actions", lambda call: [call.action])(tool_call)
        return {"actions": [_fields(each) for each in actions]}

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
