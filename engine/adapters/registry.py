"""Adapters for agent frameworks. Each is loaded when the agent imports its framework, if ever."""

import functools
from importlib import import_module
from types import ModuleType

from replay_engine.capture.imports import when_imported

# The framework's module, and the function of ours that patches it.
_EARLY = {
    "mcp.client.session": "mcp.sessions:patch",
    "mcp.client.sse": "mcp.transports:patch_sse",
    "mcp.client.stdio": "mcp.transports:patch_stdio",
    "mcp.client.streamable_http": "mcp.transports:patch_http",
}
_LATER = {
    "agents.run_internal.session_persistence": "openai_agents.sessions:patch_sessions",
    "agents.run_internal.tool_actions": "openai_agents.tools:patch_actions",
    "agents.run_internal.tool_execution": "openai_agents.tools:patch_function_tools",
    "agents.tool": "openai_agents.tools:patch_function_tools",
    "agents.tracing.processors": "openai_agents.traces:patch_tracing",
    "langchain_core.messages.base": "langgraph.ids:patch_messages",
    "langchain_core.tools.base": "langchain:patch",
    "langgraph.cache.base": "langgraph.caches:patch",
    "langgraph.checkpoint.base": "langgraph.checkpoints:patch",
    "langgraph.pregel._messages": "langgraph.ids:patch_inputs",
    "langgraph.pregel.main": "langgraph.graphs:patch",
    "langgraph.store.base": "langgraph.stores:patch",
    "langgraph.store.base.batch": "langgraph.stores:patch_batching",
    "langgraph.types": "langgraph.ids:patch_interrupts",
    "pydantic_ai.toolsets.abstract": "pydantic_ai:patch",
}
# Without these a replay may find differences that are none, but it touches nothing.
_HARMLESS = ("langgraph.graphs", "langgraph.ids")

_uncaptured: list[str] = []


def shortfall() -> str | None:
    """Why this process must not replay: a framework in it would really run its tools."""
    if not _uncaptured:
        return None
    return (
        f"this version of {_uncaptured[0]} cannot be captured, so a replay could really run its "
        "tools. Install a version that the documentation of frameworks lists"
    )


@functools.cache
def install_early() -> None:
    """Patches what a program uses before its first run: it connects to MCP servers at start-up."""
    _watch(_EARLY)


@functools.cache
def install() -> None:
    install_early()
    _watch(_LATER)


def _watch(patches: dict[str, str]) -> None:
    for module, patch in patches.items():
        when_imported(module, functools.partial(_apply, patch))


def _apply(patch: str, module: ModuleType) -> None:
    # The framework may be half imported here, so adapters import from it only when called.
    adapter, _, function = patch.partition(":")
    try:
        getattr(import_module(f"{__package__}.{adapter}"), function)(module)
    except Exception:
        if adapter not in _HARMLESS:
            _uncaptured.append(module.__name__)
        raise
