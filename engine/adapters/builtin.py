"""The adapters that come with replay-engine. `make test-versions` tests both ends of each range."""

from replay_engine.adapters.adapter import Adapter


def _in(module: str, **functions: str | tuple[str, ...]) -> dict[str, str]:
    """`Adapter.patches` for a module of ours: each of its functions, and what that patches."""
    return {
        patched: f"{__package__}.{module}:{function}"
        for function, names in functions.items()
        for patched in ((names,) if isinstance(names, str) else names)
    }


def _methods(kind: str, names: str) -> tuple[str, ...]:
    return tuple(f"{kind}.{name}" for name in names.split())


def _client(distribution: str, versions: str, captures: str, patches: dict[str, str]) -> Adapter:
    """An adapter without which the sandbox still stops every call."""
    return Adapter(
        distribution=distribution,
        versions=versions,
        captures=captures,
        patches=patches,
        essential=False,
    )


PYTHON = _client(
    "python",
    "",
    "threads and tasks",
    _in(
        "concurrency",
        patch_threads="threading",
        patch_pools="concurrent.futures.thread",
        patch_asyncio="asyncio.base_events",
    ),
)
_HTTP, _WAITS = "model calls and other HTTP", "model calls, without the waits between them"
_LM15 = ("dspy._vendor.lm15.transports", "lm15.transports")

FIRST = (
    PYTHON,
    _client("gevent", ">=24.2.1", "greenlets", _in("gevent", patch="gevent")),
    Adapter(
        distribution="uvloop",
        versions=">=0.19,<1",
        captures="tasks and connections",
        patches=_in("uvloop", patch="uvloop"),
        used_through=("uvloop:Loop.create_task",),
    ),
    _client("httpx", ">=0.27,<1", _HTTP, _in("http.httpx", patch="httpx")),
    _client("httpx2", ">=2,<3", _HTTP, _in("http.httpx", patch="httpx2")),
    _client("requests", ">=2.28.1,<3", _HTTP, _in("http.requests", patch="requests.adapters")),
    _client("aiohttp", ">=3.9,<4", _HTTP, _in("http.aiohttp", patch="aiohttp.client")),
    _client(
        "botocore",
        ">=1.35,<2",
        "Bedrock's model calls",
        _in("http.botocore", patch="botocore.endpoint")
        | _in("http.aws_signatures", patch="botocore.auth"),
    ),
    _client(
        "openai",
        ">=1.84,<4",
        _WAITS,
        _in("http.backoff", patch_retries="openai._base_client", patch_polls="openai._resource"),
    ),
    _client(
        "anthropic",
        ">=0.69,<3",
        _WAITS,
        _in(
            "http.backoff",
            patch_retries="anthropic._base_client",
            patch_polls="anthropic._resource",
        ),
    ),
    _client(
        "google-genai",
        ">=1.24,<4",
        _WAITS,
        _in(
            "http.backoff",
            patch_retries="google.genai._api_client",
            patch_polls=(
                "google.genai._transformers",
                "google.genai.models",
                "google.genai.operations",
            ),
        ),
    ),
    _client(
        "tenacity",
        ">=8.1",
        "waits between retries",
        _in("http.backoff", patch_tenacity="tenacity.wait"),
    ),
    _client("tiktoken", ">=0.7,<1", "vocabularies", _in("tiktoken", patch="tiktoken.load")),
    Adapter(
        distribution="langchain-core",
        versions=">=0.3.63,<2",
        captures="tools and LLM caches",
        patches=_in("langchain", patch="langchain_core.tools.base")
        | _in("caches", patch_langchain="langchain_core.caches")
        | _in("langgraph.ids", patch_messages="langchain_core.messages.base"),
        used_through=_methods("langchain_core.tools:BaseTool", "run arun"),
        tool_classes=(
            "langchain_core.tools.base:BaseTool.name",
            "langchain.agents.structured_output:_SchemaSpec.name",
        ),
    ),
    Adapter(
        distribution="langgraph",
        versions=">=0.4.8,<2",
        captures="checkpointers, stores and node caches",
        patches=_in("langgraph.caches", patch="langgraph.cache.base")
        | _in("langgraph.checkpoints", patch="langgraph.checkpoint.base")
        | _in("langgraph.graphs", patch="langgraph.pregel")
        | _in(
            "langgraph.ids",
            patch_inputs="langgraph.pregel._messages",
            patch_interrupts="langgraph.types",
        )
        | _in(
            "langgraph.stores",
            patch="langgraph.store.base",
            patch_batching="langgraph.store.base.batch",
        ),
        used_through=_methods(
            "langgraph.pregel:Pregel", "stream astream update_state aupdate_state"
        ),
    ),
    Adapter(
        distribution="mcp",
        versions=">=1.12,<3",
        captures="the client's requests",
        patches=_in("mcp.sessions", patch="mcp.client.session")
        | _in(
            "mcp.transports",
            patch_sse="mcp.client.sse",
            patch_stdio="mcp.client.stdio",
            patch_http="mcp.client.streamable_http",
        ),
        used_through=("mcp.client.session:ClientSession.send_request",),
    ),
    Adapter(
        distribution="openai-agents",
        versions=">=0.6,<1",
        captures="tools, their context, and sessions",
        patches=_in("openai_agents", patch="agents"),
        used_through=_methods("agents:Runner", "run run_sync run_streamed"),
        tool_classes=(
            "agents:Handoff.tool_name",
            *(
                f"agents.tool:{kind}Tool.name"
                for kind in ("Function", "Shell", "LocalShell", "ApplyPatch", "Computer", "Custom")
            ),
        ),
    ),
    Adapter(
        distribution="pydantic-ai-slim",
        versions=">=1.0,<3",
        captures="tools and their dependencies",
        patches=_in(
            "pydantic_ai", patch="pydantic_ai.toolsets.abstract", patch_results="pydantic_ai.run"
        ),
        used_through=("pydantic_ai:Agent.iter",),
        tool_classes=(
            "pydantic_ai.tools:Tool.name",
            "pydantic_ai.toolsets.abstract:ToolsetTool.tool_def.name",
        ),
    ),
)
SECOND = (
    Adapter(
        distribution="google-adk",
        versions=">=1.0,<3",
        captures="tools, their state, sessions, memory and artifacts",
        patches=_in(
            "adk.tools",
            patch="google.adk.tools.base_tool",
            patch_functions="google.adk.tools.function_tool",
        )
        | _in(
            "adk.services",
            patch_sessions="google.adk.sessions.base_session_service",
            patch_memory="google.adk.memory.base_memory_service",
            patch_artifacts="google.adk.artifacts.base_artifact_service",
        )
        | _in("adk.events", patch="google.adk.events.event"),
        used_through=_methods("google.adk.runners:Runner", "run run_async run_live"),
        tool_classes=("google.adk.tools.base_tool:BaseTool.name",),
    ),
    Adapter(
        distribution="strands-agents",
        versions=">=1.10,<2",
        captures="tools, their state, conversations and sessions",
        patches=_in(
            "strands",
            patch_tools="strands.types.tools",
            patch_agent="strands.agent.agent",
            patch_managers="strands.session.session_manager",
            patch_repositories="strands.session.session_repository",
        ),
        used_through=("strands:Agent.__init__", "strands:Agent.stream_async"),
        tool_classes=("strands.types.tools:AgentTool.tool_name",),
    ),
    Adapter(
        distribution="smolagents",
        versions=">=1.20,<2",
        captures="tools and the agent's memory",
        patches=_in("smolagents", patch_tools="smolagents.tools", patch_agents="smolagents.agents"),
        used_through=("smolagents:MultiStepAgent.run", "smolagents:Tool.__call__"),
        tool_classes=("smolagents.tools:Tool.name", "smolagents.agents:MultiStepAgent.name"),
    ),
    Adapter(
        distribution="crewai",
        versions=">=0.152,<2",
        captures="tools, memory and the persistence of flows",
        patches=_in(
            "crewai",
            patch_tools="crewai.tools.base_tool",
            patch_structured_tools="crewai.tools.structured_tool",
            patch_tool_cache="crewai.agents.cache.cache_handler",
            patch_memory="crewai.memory.unified_memory",
            patch_flows="crewai.flow.persistence.base",
            patch_task_outputs="crewai.memory.storage.kickoff_task_outputs_storage",
            patch_results=(
                "crewai.crews.crew_output",
                "crewai.tasks.task_output",
                "crewai.lite_agent",
            ),
        ),
        used_through=("crewai:Crew.kickoff", *_methods("crewai:Agent", "execute_task kickoff")),
        tool_classes=(
            "crewai.tools.base_tool:BaseTool.name",
            "crewai.tools.structured_tool:CrewStructuredTool.name",
        ),
    ),
    Adapter(
        distribution="llama-index-core",
        versions=">=0.14,<0.16",
        captures="tools, their state, and chat stores",
        patches=_in(
            "llama_index.tools",
            patch="llama_index.core.tools.types",
            patch_agents="llama_index.core.agent.workflow",
        )
        | _in(
            "llama_index.chat_stores",
            patch="llama_index.core.storage.chat_store.base",
            patch_simple="llama_index.core.storage.chat_store.simple_chat_store",
            patch_databases="llama_index.core.storage.chat_store.base_db",
        ),
        used_through=(
            *_methods("llama_index.core.tools:FunctionTool", "call acall"),
            "llama_index.core.memory:Memory.aput",
        ),
        tool_classes=("llama_index.core.tools.types:BaseTool.metadata.name",),
    ),
    Adapter(
        distribution="agent-framework-core",
        versions=">=1.0,<2",
        captures="tools, their state, and sessions",
        patches=_in(
            "agent_framework",
            patch_tools="agent_framework._tools",
            patch_sessions="agent_framework._sessions",
            patch_results="agent_framework._types",
        ),
        used_through=("agent_framework:FunctionTool.invoke",),
        tool_classes=("agent_framework._tools:FunctionTool.name",),
    ),
    Adapter(
        distribution="dspy",
        versions=">=3.0,<4",
        captures="model calls, tools and the LLM cache",
        patches=_in(
            "dspy",
            patch_tools="dspy.adapters.types.tool",
            patch_results="dspy.primitives.prediction",
        )
        | _in("caches", patch_dspy="dspy.clients.cache")
        | _in("http.lm15", patch=_LM15),
        used_through=_methods("dspy:LM", "forward aforward"),
        tool_classes=("dspy.adapters.types.tool:Tool.name",),
    ),
    _client(
        "litellm",
        ">=1.74.3,<2",
        "the LLM cache",
        _in("caches", patch_litellm="litellm.caching.caching"),
    ),
)

BY_CAPTURE_VERSION = {1: FIRST, 2: SECOND}
"""Each adapter, under the first `CAPTURE_VERSION` in which its library's tools were steps."""
EARLY = tuple(adapter for adapter in FIRST if adapter.distribution in ("mcp", "tiktoken"))
"""These are installed when `agent` is imported, since programs use them before any run."""
