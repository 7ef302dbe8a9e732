"""The list of adapters, and the code that installs each one when its library is imported."""

import logging
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import ModuleType

from replay_engine.adapters.import_hooks import when_imported
from replay_engine.capture.project import live_instances


@dataclass(frozen=True, slots=True, eq=False)
class Adapter:
    """One module of ours, and the modules of a library that it patches."""

    module: str
    """Its name inside this package. It is imported only if the library is."""
    patches: Mapping[str, str]
    """For each module of the library, the adapter's function that takes and patches it."""
    essential: bool = True
    """Whether replay refuses to start if this patch fails. True where a tool or a store would
    otherwise really run; false where the sandbox stops the call, or nothing real is at stake."""
    early: bool = False
    """Installed when `agent` is imported, and not at the first run, for use at start-up."""
    tool_classes: tuple[tuple[str, str, str], ...] = ()
    """The library's classes of tool that this adapter captures, or that need no capturing. Each is
    a module, a class in it, and the attribute that has the name by which a model calls the tool."""


_AGENTS_SDK_TOOLS = (
    *("FunctionTool", "ShellTool", "LocalShellTool"),
    *("ApplyPatchTool", "ComputerTool", "CustomTool"),
)

ADAPTERS = (
    Adapter(
        "concurrency",
        {
            "threading": "patch_threads",
            "concurrent.futures.thread": "patch_pools",
            "asyncio.base_events": "patch_asyncio",
            "uvloop": "patch_uvloop",
        },
        essential=False,
    ),
    Adapter("gevent", {"gevent": "patch"}, essential=False),
    Adapter("http.httpx", {"httpx": "patch", "httpx2": "patch"}, essential=False),
    Adapter("http.requests", {"requests.adapters": "patch"}, essential=False),
    Adapter("http.aws_signatures", {"botocore.auth": "patch"}, essential=False),
    Adapter("http.botocore", {"botocore.endpoint": "patch"}, essential=False),
    Adapter("http.genai", {"google.genai._api_client": "patch"}, essential=False),
    Adapter(
        "http.backoff",
        {
            "anthropic._base_client": "patch_sleep",
            "botocore.endpoint": "patch_sleep",
            "google.genai._api_client": "patch_sleep",
            "openai._base_client": "patch_sleep",
            "tenacity.wait": "patch_tenacity",
        },
        essential=False,
    ),
    Adapter(
        "langchain",
        {"langchain_core.tools.base": "patch"},
        tool_classes=(
            ("langchain_core.tools.base", "BaseTool", "name"),
            ("langchain.agents.structured_output", "_SchemaSpec", "name"),
        ),
    ),
    Adapter("langgraph.caches", {"langgraph.cache.base": "patch"}),
    Adapter("langgraph.checkpoints", {"langgraph.checkpoint.base": "patch"}),
    Adapter("langgraph.graphs", {"langgraph.pregel.main": "patch"}, essential=False),
    Adapter(
        "langgraph.ids",
        {
            "langchain_core.messages.base": "patch_messages",
            "langgraph.pregel._messages": "patch_inputs",
            "langgraph.types": "patch_interrupts",
        },
        essential=False,
    ),
    Adapter(
        "langgraph.stores",
        {"langgraph.store.base": "patch", "langgraph.store.base.batch": "patch_batching"},
    ),
    Adapter("mcp.sessions", {"mcp.client.session": "patch"}, early=True),
    Adapter(
        "mcp.transports",
        {
            "mcp.client.sse": "patch_sse",
            "mcp.client.stdio": "patch_stdio",
            "mcp.client.streamable_http": "patch_http",
        },
        early=True,
    ),
    Adapter("openai_agents.sessions", {"agents.run_internal.session_persistence": "patch"}),
    Adapter(
        "openai_agents.tools",
        {
            "agents.run_internal.tool_actions": "patch_actions",
            "agents.run_internal.tool_execution": "patch_function_tools",
            "agents.tool": "patch_function_tools",
        },
        tool_classes=(
            ("agents.handoffs", "Handoff", "tool_name"),
            *(("agents.tool", kind, "name") for kind in _AGENTS_SDK_TOOLS),
        ),
    ),
    Adapter("openai_agents.traces", {"agents.tracing.processors": "patch"}),
    Adapter("uvloop", {"uvloop": "patch"}),
    Adapter(
        "pydantic_ai",
        {"pydantic_ai.toolsets.abstract": "patch"},
        tool_classes=(
            ("pydantic_ai.tools", "Tool", "name"),
            ("pydantic_ai.toolsets.abstract", "ToolsetTool", "tool_def.name"),
        ),
    ),
)

_lock = threading.RLock()
_installed: set[Adapter] = set()
_uncaptured: list[str] = []
"""Modules that an essential adapter failed to patch."""
_framework_tools: set[str] = set()


def install(*, early_only: bool = False) -> None:
    """Patches the libraries that are loaded, and the others when they are imported.

    It imports no library itself, and a second call does nothing. A patch that fails is logged.
    """
    if len(_installed) == len(ADAPTERS):
        return  # without the lock, which a forked child could find taken for good
    with _lock:
        for adapter in ADAPTERS:
            if adapter not in _installed and (adapter.early or not early_only):
                _register(adapter)
                _installed.add(adapter)


def replay_obstacle() -> str | None:
    """Why this process must not replay, if it has loaded a framework that could not be patched."""
    if not _uncaptured:
        return None
    return (
        f"this version of {_uncaptured[0]} cannot be captured, so a replay could really run its "
        "tools. Install a version that the documentation of frameworks lists"
    )


def is_framework_tool(name: str) -> bool:
    """Whether this process has a tool of that name in a framework that an adapter captures.

    Tools may be made before any adapter is installed, so it searches the heap for a new name.
    """
    if name in _framework_tools:
        return True
    attributes = {
        base: attribute
        for adapter in ADAPTERS
        for module, class_name, attribute in adapter.tool_classes
        if (base := getattr(sys.modules.get(module), class_name, None))
    }
    for found in live_instances(attributes) if attributes else ():
        attribute = next(path for base, path in attributes.items() if isinstance(found, base))
        with suppress(AttributeError):  # It is still being built.
            _framework_tools.add(attrgetter(attribute)(found))
    return name in _framework_tools


def _register(adapter: Adapter) -> None:
    for name, function in adapter.patches.items():
        when_imported(name, partial(_patch, adapter, function))


def _patch(adapter: Adapter, function: str, module: ModuleType) -> None:
    # The library's package may be half imported here, so adapters import from it only when called.
    try:
        getattr(import_module(f"{__package__}.{adapter.module}"), function)(module)
    except Exception:
        if adapter.essential:
            _uncaptured.append(module.__name__)
        logger = logging.getLogger("replay_engine")
        logger.exception("This version of %s cannot be captured.", module.__name__)
