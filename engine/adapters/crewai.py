"""Captures CrewAI: its tools and their cache, memory, the persistence of flows, and results."""

import sys
from functools import partial
from types import MethodType, ModuleType
from typing import Any

from replay_engine.adapters.caches import CacheLookup, tool_lookup
from replay_engine.adapters.patch import with_attributes, wrap, wrap_subclasses
from replay_engine.adapters.storage import (
    StorageAccess,
    planned,
    recorded_read,
    skipped_write,
)
from replay_engine.adapters.tools import as_step, module_of
from replay_engine.capture.boundary import guarded
from replay_engine.capture.invocation import PLAIN_CODEC
from replay_engine.capture.saved import note_saved
from replay_engine.capture.values.encode import compare_as

_DELEGATION = ("DelegateWorkTool", "AskQuestionTool")
# These ask an MCP server or the crew's memory, which make the step.
_PASSED_THROUGH = ("crewai.tools.mcp_", "crewai.tools.memory_tools", "crewai.tools.base_tool")


def patch_tools(module: ModuleType) -> None:
    for name in {"run", "_run", "_arun"} & vars(module.Tool).keys():
        wrap(module.Tool, name, _with_function)
    wrap_subclasses(module.BaseTool, {"_run": _body, "_arun": _body})


def patch_structured_tools(module: ModuleType) -> None:
    for name in ("invoke", "ainvoke"):
        wrap(module.CrewStructuredTool, name, _with_function)


def patch_tool_cache(module: ModuleType) -> None:
    def around(captured: Any, method: Any, cache: Any, /, *args: Any, **kwargs: Any) -> Any:
        # `@CrewBase` keeps the agents and tasks that it has built in a cache of the same class.
        if sys._getframe(2).f_globals.get("__name__", "").startswith("crewai.project."):
            return method(cache, *args, **kwargs)
        return captured(method, cache, *args, **kwargs)

    lookup = CacheLookup("crewai:cache", tool_lookup, PLAIN_CODEC)
    wrap(module.CacheHandler, "read", partial(around, lookup))
    wrap(module.CacheHandler, "add", partial(around, skipped_write))


def patch_memory(module: ModuleType) -> None:
    def classes() -> Any:
        return sys.modules["crewai.memory.types"].MemoryMatch

    wrap(module.Memory, "recall", recorded_read("crewai:memory", returns=classes, since=2))
    for name in ("remember", "remember_many", "forget", "update", "reset"):
        wrap(module.Memory, name, skipped_write)


def patch_flows(module: ModuleType) -> None:
    writes = dict.fromkeys(
        ("init_db", "save_pending_feedback", "clear_pending_feedback"), skipped_write
    )
    reads = {
        name: recorded_read(f"crewai:{name}", since=2)
        for name in ("load_state", "load_pending_feedback")
    }
    wrap_subclasses(module.FlowPersistence, {**reads, **writes, "save_state": planned(_save_state)})


def patch_task_outputs(module: ModuleType) -> None:
    """Every kickoff empties and fills a database in the user's home folder."""
    for name in ("_initialize_db", "add", "update", "delete_all"):
        wrap(module.KickoffTaskOutputsSQLiteStorage, name, skipped_write)


def patch_results(module: ModuleType) -> None:
    for name in vars(module).keys() & {"CrewOutput", "TaskOutput", "LiteAgentOutput"}:
        compare_as(vars(module)[name], _answer)


def _answer(result: Any) -> Any:
    return result.pydantic or getattr(result, "json_dict", None) or result.raw


def _save_state(
    persistence: Any, flow_uuid: str, method_name: str, state_data: Any
) -> StorageAccess:
    note_saved("flow", "state", state_data)
    return StorageAccess()


def _with_function(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For the classes that call their attribute `func`."""
    with guarded():
        # The method of another tool may have been bound before its class was patched.
        is_body = getattr(tool.func, "__name__", "") == "_run" and hasattr(tool.func, "__self__")
        function = tool.func.__self__._run if is_body else _step(tool, tool.func)
        tool = with_attributes(tool, func=function)
    return method(tool, *args, **kwargs)


def _body(method: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = MethodType(method, tool)
    with guarded():
        if not module_of(method).startswith(_PASSED_THROUGH):
            function = _step(tool, function)
    return function(*args, **kwargs)


def _step(tool: Any, function: Any) -> Any:
    delegates = type(tool).__name__ in _DELEGATION and module_of(function).startswith("crewai.")
    sub_agent = "coworker" if delegates else None
    return as_step(_known_as(tool.name), function, shown=str, sub_agent=sub_agent, since=2)


def _known_as(name: str) -> str:
    """The tool's name as the model is shown it."""
    spelled = getattr(sys.modules.get("crewai.utilities.string_utils"), "sanitize_tool_name", str)
    return str(spelled(name))
