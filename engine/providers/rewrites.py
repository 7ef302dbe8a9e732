"""Changes a request: for a live call, and to keep the credentials in its body out of the log."""

from collections.abc import Mapping
from dataclasses import replace

from replay_engine.calls import Request
from replay_engine.errors import UsageError
from replay_engine.jsontext import Json, dumps
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.credentials import PLACEHOLDER, clean_url
from replay_engine.providers.formats import FORMATS, split_url
from replay_engine.providers.tolerant_json import KeyPath
from replay_engine.providers.wireformat import WireFormat


def rewrite(
    provider: str,
    request: Request,
    *,
    model: str | None = None,
    system: str | None = None,
    set: Mapping[str, Json] | None = None,
    base_url: str | None = None,
) -> Request:
    """The request with the changes applied. A body that they do not change keeps its bytes.

    A key of `set` is a neutral parameter name, or else a dotted path into the body; a value of
    `None` removes it. `base_url` means what it means to the provider's SDK.
    """
    wire = wire_format(provider)
    origin, path, query = split_url(request.url)
    address = before = (origin, path)
    parsed = body = tj.parse(request.body)
    if isinstance(body, dict):
        if model is not None:
            path, body = wire.with_model(path, body, model)
            address = (origin, path)
        if system is not None:
            body = wire.with_system(body, system)
        for key, value in (set or {}).items():
            body = tj.put(body, wire.parameters.get(key) or tuple(key.split(".")), value)
    if base_url is not None:
        address = (base_url.rstrip("/"), "/" + wire.route(path).lstrip("/"))
    url = request.url if address == before else "".join(address) + query
    unchanged = body is parsed or dumps(body) == dumps(parsed)
    return replace(request, url=url, body=request.body if unchanged else dumps(body).encode())


def wire_format(provider: str) -> WireFormat:
    if provider not in FORMATS:
        raise UsageError(
            f"This release cannot send a request in the format {provider!r}. Upgrade replay-engine."
        )
    return FORMATS[provider]


def without_credentials(provider: str, body: Json) -> Json:
    """The body with placeholders for what lets the provider log in to a third party's server.

    It is the same object if there is nothing to hide.
    """
    for path, _, hidden in _credentials(provider, body):
        body = tj.put(body, path, hidden)
    return body


def with_credentials(provider: str, body: Json, original: Json) -> Json:
    """Puts back into a body, maybe a changed one, what was hidden in the original."""
    for path, value, hidden in _credentials(provider, original):
        if tj.at(body, *path) == hidden:
            body = tj.put(body, path, value)
    return body


def _credentials(provider: str, body: Json) -> list[tuple[KeyPath, Json, Json]]:
    found: list[tuple[KeyPath, Json, Json]] = []
    for path in wire_format(provider).credentials(tj.as_dict(body)):
        value = tj.at(body, *path)
        hidden: Json = PLACEHOLDER
        if isinstance(value, dict):
            hidden = dict.fromkeys(value, PLACEHOLDER)
        elif isinstance(value, str) and str(path[-1]).endswith("url"):
            hidden = clean_url(value)
        if value is not None and value != hidden:
            found.append((path, value, hidden))
    return found
