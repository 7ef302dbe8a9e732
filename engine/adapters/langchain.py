"""LangChain's tools, however they are called: by an agent, a `ToolNode` or the user's own loop.

The hooks are `_run` and `_arun`, which every tool implements. Validation, callbacks and error
handlers lie outside them, and so still happen in a replay.
"""

import inspect
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from replay_engine.adapters.langgraph import graphs
from replay_engine.adapters.langgraph.commands import CallContext
from replay_engine.adapters.langgraph.interrupts import InterruptTracker
from replay_engine.adapters.patch import wrap, wrap_subclasses
from replay_engine.adapters.tools import FrameworkToolCall, module_of
from replay_engine.capture.boundary import guarded
from replay_engine.capture.signatures import context_data, is_context
from replay_engine.capture.source import innermost
from replay_engine.finalizers import context_value

# Tools from these modules call an MCP server, and the MCP adapter makes their step.
_MCP = ("langchain.mcp.", "langchain_mcp_adapters.")
_INTERNAL = ("langchain.agents.middleware.todo", "langchain.agents.middleware.tool_search")
_OWN_ARGUMENTS = ("config", "callbacks", "run_manager", "tool_call_id")

_call_id: ContextVar[str | None] = ContextVar("replay_engine_call_id", default=None)
_running: ContextVar[Any] = ContextVar("replay_engine_running_tool", default=None)


def patch(module: ModuleType) -> None:
    wrap(module.BaseTool, "run", _run)
    wrap(module.BaseTool, "arun", _arun)
    wrap_subclasses(module.BaseTool, {"_run": _body, "_arun": _abody})


def _run(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with context_value(_call_id, kwargs.get("tool_call_id")), context_value(_running, None):
        return method(*args, **kwargs)


async def _arun(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with context_value(_call_id, kwargs.get("tool_call_id")), context_value(_running, None):
        return await method(*args, **kwargs)


def _body(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    execute = partial(method, tool, *args, **kwargs)
    if (call := _call(method, tool, args, kwargs)) is None:
        return execute()
    with context_value(_running, tool), InterruptTracker(call.spec.live) as interrupts:
        return call.make(interrupts.noting_execution(execute))


async def _abody(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    execute: Callable[[], Awaitable[Any]] = partial(method, tool, *args, **kwargs)
    if (call := _call(method, tool, args, kwargs)) is None:
        return await execute()
    with context_value(_running, tool), InterruptTracker(call.spec.live) as interrupts:
        return await call.amake(interrupts.noting_execution(execute))


def _call(method: Any, tool: Any, args: Any, kwargs: Any) -> FrameworkToolCall | None:
    """Describes the call. `None` if it is to be no step here, or describing it fails."""
    with guarded():
        return _described(method, tool, args, kwargs)
    return None


def _described(method: Any, tool: Any, args: Any, kwargs: Any) -> FrameworkToolCall | None:
    functions = graphs.functions_of(tool)
    modules = [module_of(function) for function in functions]
    if _running.get() is tool or any(module.startswith(_MCP) for module in modules):
        return None

    def arguments() -> dict[str, Any]:
        config = sys.modules["langchain_core.tools.base"]._get_runnable_config_param(method)
        named = {key: value for key, value in kwargs.items() if key != config}
        positional = dict(zip([*tool.args, "input"], args, strict=False)) if args else {}
        if hasattr(tool, "_filter_injected_args"):
            return positional | dict(tool._filter_injected_args(named))
        injected = (
            tool.get_input_schema().model_fields.keys() - tool.tool_call_schema.model_fields.keys()
            if not isinstance(tool.args_schema, dict)
            else ()
        )
        hidden = (*injected, "run_manager", "callbacks")
        return positional | {key: value for key, value in named.items() if key not in hidden}

    def context() -> dict[str, Any]:
        given = arguments()
        injected = {name: value for name, value in kwargs.items() if name not in given}
        plain = {name: value for name, value in injected.items() if _is_data(value, caller.call_id)}
        # A tool can also fetch these, with `get_config()` and `get_runtime()`.
        config = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get()
        runtime = (config or {}).get("configurable", {}).get("__pregel_runtime")
        holders = filter(None, (config, runtime, *filter(is_context, injected.values())))
        return {k: v for k, v in plain.items() if k not in _OWN_ARGUMENTS} | context_data(holders)

    caller = CallContext(_call_id.get(), kwargs.values())
    return FrameworkToolCall(
        tool.name,
        arguments,
        functions,
        running=-1 if inspect.iscoroutinefunction(method) else 0,
        context=context,
        classes=graphs.result_classes,
        shown=partial(_shown, tool, caller.call_id),
        detach=caller.detach,
        attach=caller.attach,
        sub_agent=tool.name if any(map(_runs_a_graph, functions)) else None,
        internal=all(module in _INTERNAL for module in modules),
    )


def _is_data(injected: Any, call_id: str | None) -> bool:
    return not is_context(injected) and not (isinstance(injected, str) and injected == call_id)


def _shown(tool: Any, call_id: str | None, result: Any) -> Any:
    """The content that LangChain would put in the tool's message to the model."""
    if call_id is None or tool.response_format != "content":
        return result  # it reaches the agent's own code as it is
    base = sys.modules["langchain_core.tools.base"]
    parts = result if isinstance(result, list) else [result]
    if any(isinstance(part, base.ToolOutputMixin) for part in parts):
        return result
    return base._format_output(result, None, call_id, tool.name, "success").content


def _runs_a_graph(function: Any) -> bool:
    """Whether this is what `as_tool` makes of a graph. Any other runnable may have effects."""
    if module_of(function) == "langchain_core.tools.convert":
        return any(graphs.is_graph(cell.cell_contents) for cell in innermost(function).__closure__)
    return graphs.is_graph(getattr(function, "__self__", None))
