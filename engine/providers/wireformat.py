"""What every wire format provides."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar
from urllib.parse import quote, unquote

from replay_engine.jsontext import Json, dumps
from replay_engine.providers.frames import Documents
from replay_engine.providers.neutral import Prompt, Reply, ToolDefinition
from replay_engine.providers.tolerant_json import KeyPath, Object, as_str, at, to_text

_MODEL_IN_PATH = re.compile(
    r"/(?:models|tunedModels|endpoints)/(?P<google>[^/:]+):\w+$"
    r"|/model/(?P<aws>.+)/(?:converse|invoke)[\w-]*$"
    r"|/deployments/(?P<azure>[^/]+)/"
)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A provider's API, and the environment variables that its SDK reads."""

    base_url: str
    base_url_variable: str
    key_variables: tuple[str, ...]
    key_header: str = "authorization"
    """The key is sent as it is, or in `authorization` as a bearer token."""
    headers: Mapping[str, str] = field(default_factory=dict)


class WireFormat(ABC):
    """One provider's requests and responses. No method changes its arguments or does I/O."""

    api: ClassVar[Endpoint]
    """Where a recorded request goes when it is sent again."""
    conversation: ClassVar[str] = "messages"
    """The member of a request that holds the messages."""
    prompt_members: ClassVar[tuple[str, ...]] = ()
    """The other members that `prompt` accounts for, besides `model` and `tools`."""
    endings: ClassVar[tuple[str, ...]] = ()
    """How the path of a call can end."""
    parameters: ClassVar[Mapping[str, KeyPath]] = {}
    """Where each sampling parameter lies in a body, by its neutral name."""
    end_marker: ClassVar[bytes] = b""
    """What a stream still has to send once its answer is whole."""

    @abstractmethod
    def fits(self, path: str, body: Object) -> bool:
        """Whether a POST of this body, to a path with one of `endings`, is a call."""

    @abstractmethod
    def prompt(self, body: Object) -> Prompt:
        """The request, but for its model and parameters."""

    @abstractmethod
    def reply(self, documents: Documents) -> Reply:
        """A response whose status is not an error."""

    @abstractmethod
    def with_system(self, body: Object, system: str) -> Object:
        """The body with this as its whole system prompt."""

    @abstractmethod
    def route(self, path: str) -> str:
        """The part of the path that an SDK appends to its base URL."""

    def comparable(self, body: Object) -> Object:
        return body

    def credentials(self, body: Object) -> Iterable[KeyPath]:
        """Where the body may hold a credential for the provider to use on the agent's behalf."""
        return ()

    def model(self, path: str, body: Object) -> str | None:
        if named := as_str(body.get("model")):
            return named
        found = _MODEL_IN_PATH.search(path)
        return unquote(found[found.lastgroup or 0]) if found else None

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        if found := _MODEL_IN_PATH.search(path):
            start, end = found.span(found.lastgroup or 0)
            path = path[:start] + quote(model.removeprefix("models/"), safe="@") + path[end:]
        return path, body | {"model": model} if "model" in body or not found else body


def read_arguments(value: Json) -> Json:
    """A call's arguments, sent as JSON text, as an object or not at all."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return {}
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def describe_attachment(kind: Json, part: Json) -> str:
    """Stands for a part that is not text, and differs when the part does."""
    digest = hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()
    return f"{as_str(kind) or 'part'} {digest[:12]}"


def read_content(value: Json) -> tuple[str, tuple[str, ...]]:
    """The text and the attachments of content that is a string or a list of typed parts."""
    if not isinstance(value, list):
        return to_text(value), ()
    texts, attachments = [], []
    for part in value:
        if isinstance(part, str):
            texts.append(part)
        elif (kind := as_str(at(part, "type"))) in ("text", "input_text", "output_text"):
            texts.append(as_str(part.get("text")))
        elif kind == "refusal":
            texts.append(as_str(part.get("refusal")))
        elif kind not in ("thinking", "redacted_thinking", "reasoning"):
            attachments.append(describe_attachment(kind, part))
    return "".join(texts), tuple(attachments)


def join_paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text)


def read_definition(tool: Object, *schema_keys: str) -> ToolDefinition:
    """A tool's definition. One that the provider runs has no schema, so its settings stand in."""
    name = as_str(tool.get("name")) or as_str(tool.get("type"))
    schema = next((tool[key] for key in schema_keys if key in tool), None)
    if schema is None:
        schema = {k: v for k, v in tool.items() if k not in ("name", "description")} or None
    return ToolDefinition(name, as_str(tool.get("description")), schema)


def read_parameters(body: Json, paths: Mapping[str, KeyPath]) -> Object:
    """The values at those of the paths that are set, by name."""
    return {
        name: value
        for name, path in paths.items()
        if path[0] in body and (value := at(body, *path)) is not None
    }


def top_level(*names: str) -> dict[str, KeyPath]:
    return {name: (name,) for name in names}


def read_error(error: Json) -> str | None:
    """A provider's error object or string as one line of text."""
    if not error:
        return None
    if not isinstance(error, dict):
        return to_text(error)
    label = error.get("status") or error.get("code") or error.get("type")
    message = as_str(error.get("message")) or dumps(error)
    return f"{to_text(label)}: {message}" if label else message
