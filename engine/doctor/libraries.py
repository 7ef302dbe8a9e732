"""Says which of the SDKs and frameworks that a candidate has imported are captured."""

import sys
from collections.abc import Iterator

from replay_engine.adapters import registry
from replay_engine.adapters.registry import LibraryStatus

_TOOLS = "Put @tool on each tool's function, or install an adapter for it"
_MODELS = "Put @model around each call, or use the provider's OpenAI-compatible API"
_CONNECTIONS = "Use it only inside a @tool or a @recorded function"
# Libraries that agents are built on and that no adapter of ours captures, by a module of theirs.
_UNCAPTURED = {
    "agno.agent": ("agno", "its tools", _TOOLS),
    "autogen.agentchat": ("ag2", "its tools", _TOOLS),
    "autogen_core": ("autogen-core", "its tools", _TOOLS),
    "camel.agents": ("camel-ai", "its tools", _TOOLS),
    "claude_agent_sdk": ("claude-agent-sdk", "its child process", _CONNECTIONS),
    "google.generativeai": ("google-generativeai", "its gRPC calls", "Use google-genai"),
    "haystack.tools": ("haystack-ai", "its tools", _TOOLS),
    "llama_cpp": ("llama-cpp-python", "its model calls", _MODELS),
    "semantic_kernel": ("semantic-kernel", "its tools", _TOOLS),
    "vertexai.generative_models": ("google-cloud-aiplatform", "its gRPC calls", "Use google-genai"),
    "vllm": ("vllm", "its model calls", _MODELS),
}
# These need no adapter, since they send through an HTTP client that has one.
_ON_THE_WIRE = {name: name for name in ("groq", "mistralai", "ollama", "together")}


def loaded_libraries() -> tuple[LibraryStatus, ...]:
    """The status of each such library in this process, by name."""
    statuses = {
        one.distribution: one for one in (*_without_adapter(), *registry.loaded_libraries())
    }
    return tuple(statuses[name] for name in sorted(statuses))


def _without_adapter() -> Iterator[LibraryStatus]:
    for module, name in _ON_THE_WIRE.items():
        if module in sys.modules:
            yield LibraryStatus(name, registry.version_of(name), "model calls")
    for module, (name, what, remedy) in _UNCAPTURED.items():
        if module in sys.modules:
            yield LibraryStatus(
                name, registry.version_of(name), "", f"no adapter sees {what}", remedy
            )
