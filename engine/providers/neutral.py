"""The one form into which every provider's requests and responses are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from replay_engine.jsontext import Json


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that a model asked for. Arguments that are not valid JSON stay as their text."""

    name: str
    arguments: Json
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. Each tool result is a message of its own."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    attachments: tuple[str, ...] = ()
    """A short description, with a digest, of each part that is not text."""


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool as the model was told of it."""

    name: str
    description: str = ""
    parameters: Json = None


@dataclass(frozen=True, slots=True)
class Prompt:
    """What a request shows the model."""

    model: str | None = None
    system: str = ""
    messages: tuple[Message, ...] = ()
    """The conversation, without what is in `system`."""
    tools: tuple[ToolDefinition, ...] = ()
    parameters: Mapping[str, Json] = field(default_factory=dict)
    """Sampling parameters, under OpenAI Chat's names where it has one."""
    real_effects: tuple[str, ...] = ()
    """The real effects that sending this again may have, such as a hosted MCP server's calls."""
    stored_history: str | None = None
    """The id of earlier turns that the provider keeps, and will put before the messages."""
    forced_tool: str | None = None
    """The one tool that the model is made to call, which is how output is often structured."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens. `input` includes `cached`, and `output` includes reasoning."""

    input: int | None = None
    cached: int | None = None
    output: int | None = None
    cache_written: int | None = field(default=None, compare=False)
    """The part of `input` that was written to the cache. Events do not store it."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What a response tells the agent to do."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    provider_calls: tuple[ToolCall, ...] = ()
    """Calls of tools that the provider ran itself, such as web search."""
    revision: str | None = None
    usage: Usage = Usage()
    complete: bool = True
    """False for a stream that lacks its terminal event."""
    error: str | None = None
    """The provider's error, whether by status, inside an HTTP 200 or in mid-stream."""
    decides: bool = True
    """False for an answer that holds no decision: embeddings, a poll that is still pending."""
    finish: Literal["length", "refusal"] | None = None
    """Set if the answer was cut off at the token limit, or if the model or a filter refused."""
