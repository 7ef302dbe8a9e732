"""Where a recorded request goes when it is sent again, and with which key.

The host is the provider's own or one that the user set. It never comes from the log, which
could otherwise have a key sent anywhere.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from replay_engine.calls import Request
from replay_engine.errors import UsageError
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.credentials import clean_url
from replay_engine.providers.embeddings import GOOGLE_ACTIONS
from replay_engine.providers.formats import split_url
from replay_engine.providers.rewrites import rewrite, wire_format


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A provider's API."""

    base_url: str
    base_url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    key_header: str
    """`authorization` means a bearer token."""
    headers: Mapping[str, str] = field(default_factory=dict)
    own: bool = True
    """False once the user has named another host, which may need no key."""


_OPENAI = Endpoint(
    "https://api.openai.com/v1", ("OPENAI_BASE_URL",), ("OPENAI_API_KEY",), "authorization"
)
_ANTHROPIC = Endpoint(
    "https://api.anthropic.com",
    ("ANTHROPIC_BASE_URL",),
    ("ANTHROPIC_API_KEY",),
    "x-api-key",
    {"anthropic-version": "2023-06-01"},
)
_GEMINI = Endpoint(
    "https://generativelanguage.googleapis.com",
    ("GOOGLE_GEMINI_BASE_URL",),
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "x-goog-api-key",
)
_BEDROCK = Endpoint(
    "https://bedrock-runtime.{region}.amazonaws.com",
    ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME",),
    ("AWS_BEARER_TOKEN_BEDROCK",),
    "authorization",
)
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_VERTEX = re.compile(r".*/publishers/google(?=/models/)")


def endpoint(
    provider: str,
    url: str = "",
    *,
    base_url: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Endpoint:
    """The API that takes a request. Of the recorded `url`, only the path's shape is read."""
    wire_format(provider)
    path = split_url(url)[1]
    if provider == "bedrock" or path.endswith(("/invoke", "/invoke-with-response-stream")):
        api = replace(_BEDROCK, base_url=_BEDROCK.base_url.format(region=_region(environ)))
    elif provider == "gemini" or path.endswith(GOOGLE_ACTIONS):
        api = _GEMINI
    else:
        api = _ANTHROPIC if provider == "anthropic" else _OPENAI
    named = base_url or _first(environ, api.base_url_variables)
    return replace(api, base_url=named, own=False) if named else api


def addressed(
    provider: str,
    request: Request,
    *,
    base_url: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Request:
    """A recorded request, ready to send: to its `endpoint`, with the environment's key.

    Call it after any `rewrite`, since an AWS signature covers the body. Raises `UsageError` if
    the provider's own host is meant and no key is set.
    """
    api = endpoint(provider, request.url, base_url=base_url, environ=environ)
    request = replace(request, url=clean_url(request.url))
    if api.own:
        request = _from_vertex(provider, request)
    headers = {"content-type": "application/json", **api.headers}
    request = replace(rewrite(provider, request, base_url=api.base_url), headers=headers)
    if key := _first(environ, api.key_variables):
        value = f"Bearer {key}" if api.key_header == "authorization" else key
        return replace(request, headers=headers | {api.key_header: value})
    on_aws = api.key_variables == _BEDROCK.key_variables
    if on_aws and all(environ.get(name) for name in _AWS_KEYS):
        return _signed(request, environ)
    if api.own:
        names = " or ".join((*api.key_variables, *([" and ".join(_AWS_KEYS)] if on_aws else [])))
        raise UsageError(f"A live call to {api.base_url} needs a key. Set {names}.")
    return request


def _first(environ: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next((value for name in names if (value := environ.get(name, "").strip())), None)


def _region(environ: Mapping[str, str]) -> str:
    return _first(environ, ("AWS_REGION", "AWS_DEFAULT_REGION")) or "us-east-1"


def _from_vertex(provider: str, request: Request) -> Request:
    """The same request for the maker's own API, which takes a plain key."""
    origin, path, query = split_url(request.url)
    if provider != "anthropic" or not path.endswith("awPredict"):
        return replace(request, url=origin + _VERTEX.sub("/v1beta", path) + query)
    body = tj.as_dict(tj.parse(request.body))
    model = (wire_format(provider).model(path, body) or "").replace("@", "-")
    request = replace(request, url=origin + "/v1/messages")
    return rewrite(provider, request, model=model, set={"anthropic_version": None})


def _signed(request: Request, environ: Mapping[str, str]) -> Request:
    try:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials
    except ImportError:
        raise UsageError(
            "Signing a Bedrock request needs boto3. Install it, or set AWS_BEARER_TOKEN_BEDROCK."
        ) from None
    keys = Credentials(*(environ[name] for name in _AWS_KEYS), environ.get("AWS_SESSION_TOKEN"))
    unsigned = AWSRequest(request.method, request.url, dict(request.headers), request.body)
    SigV4Auth(keys, "bedrock", _region(environ)).add_auth(unsigned)
    return replace(request, headers=dict(unsigned.headers))
