"""Captures LlamaIndex's tools, and the state that they keep in a workflow's `Context`."""

import copy
import functools
import inspect
import sys
from dataclasses import replace
from types import MethodType, ModuleType
from typing import Any

from replay_engine.adapters.patch import with_attributes, wrap, wrap_subclasses
from replay_engine.adapters.storage import StorageAccess, value_step
from replay_engine.adapters.tools import as_step, module_of
from replay_engine.capture.boundary import current_scope, guarded, unless_replaying
from replay_engine.capture.source import closure_values
from replay_engine.capture.tool_state import ToolState
from replay_engine.capture.values.encode import compare_as

# What the agent workflows keep in the store for themselves.
_OWN_KEYS = {
    *(
        "memory",
        "agents",
        "can_handoff_to",
        "current_agent_name",
        "current_tool_calls",
        "scratchpad",
    ),
    *("current_reasoning", "num_iterations", "num_tool_calls", "max_iterations", "user_msg_str"),
}


def patch(module: ModuleType) -> None:
    wrap_subclasses(module.BaseTool, dict.fromkeys(("__call__", "call", "acall"), _call))


def patch_agents(module: ModuleType) -> None:
    for kind in (module.BaseWorkflowAgent, module.AgentWorkflow):
        wrap(kind, "_init_context", _init_context)
    compare_as(
        module.AgentOutput, lambda output: output.structured_response or output.response.content
    )
    compare_as(sys.modules["llama_index.core.base.response.schema"].Response, str)


def _call(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = MethodType(method, tool)
    with guarded():
        function = _captured(method, tool, kwargs) or function
    return function(*args, **kwargs)


def _captured(method: Any, tool: Any, kwargs: dict[str, Any]) -> Any:
    """The method as a step. `None` if it only passes the call on, or if an MCP client makes one."""
    owner, name = (
        module_of(method).removeprefix("llama_index.core.tools."),
        tool.metadata.name or "tool",
    )
    if owner not in ("types", "function_tool"):
        return _step(name, MethodType(method, tool), shown=_as_text)
    if owner == "types" or method.__name__ == "__call__":
        return None
    if module_of(own := tool._real_fn).startswith("llama_index.tools.mcp"):
        return None
    if method.__name__ == "call":
        return MethodType(
            method, with_attributes(tool, _fn=_step(name, _named_like(own, tool._fn)))
        )
    context = kwargs.get(getattr(tool, "ctx_param_name", None) or "")
    step = functools.partial(_with_context, name, _named_like(own, tool._async_fn), context)
    return MethodType(method, with_attributes(tool, _async_fn=step))


def _step(name: str, function: Any, **options: Any) -> Any:
    def classes() -> Any:
        return [sys.modules["llama_index.core.tools.types"].ToolOutput]

    internal = module_of(function).startswith("llama_index.core.agent.workflow")
    return as_step(
        name, function, classes=classes, internal=internal, since=2, **{"shown": str, **options}
    )


def _as_text(output: Any) -> Any:
    """A tool's output without its raw form, which may be a whole query response."""
    return output.model_copy(update={"raw_output": output.content})


def _named_like(own: Any, converted: Any) -> Any:
    """LlamaIndex's sync or async form of the user's function, with that function's signature."""
    if not any(
        value is own
        for value in closure_values(converted)
        if module_of(converted).startswith("llama_index.")
    ):
        return converted

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await converted(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        return converted(*args, **kwargs)

    return functools.wraps(own)(acall if inspect.iscoroutinefunction(converted) else call)


async def _with_context(
    name: str, function: Any, context: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Calls an async tool. The store can only be awaited, so the step works on a copy of it."""
    if context is None or current_scope() is None:
        return await _step(name, function)(*args, **kwargs)
    held: dict[str, Any] = {}
    changed: list[dict[str, Any]] = []

    async def read() -> None:
        with guarded():
            state = await context.store.get_state()
            members = dict(state.items()) if hasattr(state, "items") else dict(state)
            held.clear()
            held.update({key: value for key, value in members.items() if key not in _OWN_KEYS})

    @functools.wraps(function)
    async def then_read(*args: Any, **kwargs: Any) -> Any:
        try:
            return await function(*args, **kwargs)
        finally:
            await read()

    await read()
    state = {"store": ToolState(lambda: held, changed.append)}
    try:
        return await _step(name, then_read, state=lambda _: state)(*args, **kwargs)
    finally:
        for key, value in held.items() if changed else ():
            await context.store.set(key, value)


async def _init_context(method: Any, agent: Any, /, ctx: Any, *args: Any, **kwargs: Any) -> Any:
    """Records the `state` that earlier runs left in a context which is used again."""

    async def earlier() -> Any:
        return await ctx.store.get("state", default=None) or None

    step = replace(value_step("llama_index:state", {}), since=2)
    state = await StorageAccess(step).amake(earlier)
    if unless_replaying(False, True):
        await ctx.store.set("state", copy.deepcopy(state))
    return await method(agent, ctx, *args, **kwargs)
