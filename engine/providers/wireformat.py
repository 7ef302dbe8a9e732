"""What every wire format provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar
from urllib.parse import quote, unquote

from replay_engine.providers.frames import Documents
from replay_engine.providers.neutral import Prompt, Reply
from replay_engine.providers.shapes import Object, Path, string

_MODEL_IN_PATH = re.compile(
    r"/(?:models|tunedModels|endpoints)/(?P<google>[^/:]+):\w+$"
    r"|/model/(?P<aws>.+)/(?:converse|invoke)[\w-]*$"
    r"|/deployments/(?P<azure>[^/]+)/"
)


class WireFormat(ABC):
    """One provider's requests and responses. No method changes its arguments or does I/O."""

    endings: ClassVar[tuple[str, ...]] = ()
    """How the path of a call can end."""
    parameters: ClassVar[Mapping[str, Path]] = {}
    """Where each sampling parameter lies in a body, by its neutral name."""
    last_words: ClassVar[bytes] = b""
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

    def credentials(self, body: Object) -> Iterable[Path]:
        """Where the body may hold a credential for the provider to use on the agent's behalf."""
        return ()

    def model(self, path: str, body: Object) -> str | None:
        if named := string(body.get("model")):
            return named
        found = _MODEL_IN_PATH.search(path)
        return unquote(found[found.lastgroup or 0]) if found else None

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        if found := _MODEL_IN_PATH.search(path):
            start, end = found.span(found.lastgroup or 0)
            path = path[:start] + quote(model.removeprefix("models/"), safe="@") + path[end:]
        return path, body | {"model": model} if "model" in body or not found else body
