"""The frozen data that crosses the boundary: a `Call` goes in, and an `Outcome` comes back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from replay_engine.jsontext import Json
from replay_engine.schemas import Effect
from replay_engine.stored import Raised, Stored

CAPTURE_VERSION = 2
"""Grows when a release makes steps of calls that were none before. Each run stores it, so that a
replay knows what its recording can hold."""


@dataclass(frozen=True, slots=True)
class Request:
    """A request to a model. Its credentials, and all but a few headers, are never stored."""

    method: str
    url: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class Response:
    """A model's response, with the content encoding undone and header names in lower case."""

    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    pieces: tuple[int, ...] = ()
    """For a stream, the sizes in which `body` reached the agent."""


Send: TypeAlias = Callable[[Request], Response]
"""Really sends a request, and reads the whole response. It blocks."""


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    """A call of a tool. With kind `value`, it reads a recorded value such as the time instead.

    `effect`, `ignore` and `live` are what the user gave to `@tool`.
    """

    name: str
    arguments: Stored
    kind: Literal["tool", "value"] = "tool"
    effect: Effect | None = None
    ignore: tuple[str, ...] = ()
    live: bool = False
    function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    """The user's code that is the tool's body, if there is any. It is never stored."""
    context: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What a framework gives the tool besides its arguments, by the name that its code uses."""
    attributes: Mapping[str, Stored] = field(default_factory=dict, compare=False, repr=False)
    """What `arguments` leaves out of the objects in it, by their JSON Pointers."""
    dispatched: bool = False
    """It came through `call_tool`, so its function has no decorator."""
    owner: str | None = None
    """For a method such as `forward`, the `name` of the tool object that it was called on."""
    since: int = 1
    """The first `CAPTURE_VERSION` with such a step. For an older recording, it just runs."""
    repeatable: bool = False
    """It reads a store, so a recorded answer may be given again until something writes there."""
    state_key: str | None = None
    """For a read of state that lasts from one turn to the next, which state that is."""
    as_result: Callable[[Any], Any] | None = field(default=None, compare=False, repr=False)
    """Puts what a stub returns into the form in which this kind of step stores its result."""


@dataclass(frozen=True, slots=True)
class ModelInvocation:
    """A call of a model. `provider` names the wire format of the request."""

    provider: str
    request: Request
    parsed: Json = None
    """The body as JSON, if the adapter has parsed it already. It is shared, so never change it."""
    send: Send | None = None
    """Sends a request, perhaps a changed one, through the agent's own client. It blocks, so call it
    from any thread but the event loop's."""


Call: TypeAlias = ToolInvocation | ModelInvocation


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a call ended. A model call has a `response` or an `error`, or both if it was `cut`.

    `cut`: the other side broke off a stream. `abandoned`: the agent left it, or cancelled the call.
    """

    status: Literal["ok", "failed", "cut", "abandoned"] = "ok"
    result: Stored | None = None
    response: Response | None = None
    error: Raised | None = None
    first_byte_us: int | None = None
    state: Mapping[str, Stored] = field(default_factory=dict)
    """Tracked state that the call changed."""
    duration_us: int | None = None
    """How long it took. If `None`, the time since the step began is recorded."""
    streamed: bool = False
    """The tool is a generator, and `result` lists what it yielded."""


@dataclass(frozen=True, slots=True)
class Ending:
    """How an agent ended."""

    status: Literal["ok", "failed", "incomplete"] = "ok"
    output: Stored | None = None
    error: Raised | None = None
    streamed: bool = False
    """The agent is a generator, and `output` lists what it yielded."""
    left_early: bool = False
    """Its caller stopped reading before the end."""
    items: int = 0
    """How many items it yielded."""
    choose: Callable[[Stored], Stored] | None = None
    """Set if `@agent(output=)` has chosen `output`. It makes the same choice of another output."""


@dataclass(frozen=True, slots=True)
class AmbientAnswers:
    """A server's answers to a question that programs ask once and cache, so it is not a step."""

    what: str
    """The question, such as `tools/list`."""
    source: str
    """Identifies the server exactly."""
    akin: str
    """Identifies the server loosely, leaving out what differs between machines, such as its host.
    """
    answers: list[Json]
    """In order. There are several only if the answer changed during the run."""


@dataclass(frozen=True, slots=True)
class Fetched:
    """The answer to a request that a process makes once, such as for a tokenizer's vocabulary."""

    result: Json = None
    """The response, as `Stored.to_json` gives it. `None` if only another run holds it."""
    held_by: str | None = None
    """For a large response, the id of the run that holds it."""


@dataclass(frozen=True, slots=True)
class Untested:
    """Something that changed, or happened, and that a replay could not test."""

    text: str
    """A whole sentence. Reports count equal ones, so it names no run and no step."""
    changed: bool = False
    """Whether it differs from the recording. If so, the replay cannot be called safe."""
