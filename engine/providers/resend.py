"""Prepares a recorded request to be sent again: its changes, its address and its key.

The host is the provider's own or one that the user set. It never comes from the log, which could
otherwise have a key sent anywhere.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from replay_engine.calls import Request
from replay_engine.errors import UsageError
from replay_engine.jsontext import Json, dumps
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.base import Endpoint
from replay_engine.providers.bedrock import Bedrock
from replay_engine.providers.credentials import behaviour_headers, clean_url
from replay_engine.providers.embeddings import GOOGLE_ACTIONS
from replay_engine.providers.formats import split_url, wire_format
from replay_engine.providers.gemini import Gemini

_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_AWS_REGION = re.compile(
    r"\.([a-z]{2}(?:-gov)?-[a-z]+-\d)\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)$"
)
_DEPLOYMENT = re.compile(r"/deployments/.*")
_AZURE = re.compile(r"/openai/deployments/|^https://[^/]+\.azure\.(?:com|us|cn)/")
_CLOUDS = {
    "Azure": _AZURE,
    "Vertex AI": re.compile(r"/publishers/\w+/models/|aiplatform\.googleapis\.com/"),
    "AWS": re.compile(r"^https://[^/]*bedrock[^/]*\.(?:amazonaws\.com|api\.aws)/"),
}
_VERTEX = re.compile(r".*/publishers/google(?=/models/)")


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
        for key, value in sorted((set or {}).items(), key=lambda item: item[1] is not None):
            body = wire.with_parameter(body, key, value)
    if base_url is not None:
        base_url = base_url.rstrip("/")
        # Azure's SDK adds the deployment, which names the model, to a base URL that ends so.
        deployment = _DEPLOYMENT.search(path) if base_url.endswith("/openai") else None
        address = (base_url, deployment[0] if deployment else "/" + wire.route(path).lstrip("/"))
    url = request.url if address == before else "".join(address) + query
    unchanged = body is parsed or dumps(body) == dumps(parsed)
    return replace(request, url=url, body=request.body if unchanged else dumps(body).encode())


def adapted(provider: str, request: Request, *, written_for_another: bool) -> Request:
    """The request in a form that its model accepts, where only the replay made it unacceptable.

    The history holds recorded answers that this model never gave. With `written_for_another`, the
    parameters too were chosen for another model, or by an import.
    """
    wire, parsed = wire_format(provider), tj.parse(request.body)
    if not isinstance(parsed, dict):
        return request
    model = wire.model(split_url(request.url)[1], parsed) or ""
    body = wire.with_signatures(parsed, model)
    body = wire.for_model(body, model) if written_for_another else body
    return request if body is parsed else replace(request, body=dumps(body).encode())


def addressed(
    provider: str,
    request: Request,
    *,
    base_url: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Request:
    """The request with its provider's URL and the environment's key, ready to send.

    Call it after any `rewrite`, since an AWS signature covers the body. Raises `UsageError` if the
    provider's own host is meant and no key is set.
    """
    api = _endpoint(provider, split_url(request.url)[1])
    users_url = base_url or _first_set(environ, (api.base_url_variable,))
    if users_url and "://" not in users_url:
        users_url = f"http://{users_url}"  # as OLLAMA_HOST is written
    region = _region(request.url, environ)
    base_url = users_url or api.base_url.format(region=region)
    request = replace(request, url=clean_url(request.url))
    if not users_url:
        _refuse_other_service(request.url, api)
    elif users_url.rstrip("/") == api.base_url:
        request = _from_vertex(provider, request)
    headers = {"content-type": "application/json", **api.headers}
    headers |= behaviour_headers(request.headers)
    request = replace(rewrite(provider, request, base_url=base_url), headers=headers)
    if _AZURE.search(request.url) and (key := _first_set(environ, ("AZURE_OPENAI_API_KEY",))):
        return replace(request, headers=headers | {"api-key": key})
    if key := _first_set(environ, api.key_variables):
        value = f"Bearer {key}" if api.key_header == "authorization" else key
        return replace(request, headers=headers | {api.key_header: value})
    on_aws = api is Bedrock.api
    if on_aws and all(environ.get(name) for name in _AWS_KEYS):
        return _sign_for_aws(request, region, environ)
    if not users_url and api.needs_key:
        names = " or ".join((*api.key_variables, *([" and ".join(_AWS_KEYS)] if on_aws else [])))
        raise UsageError(f"A live call to {base_url} needs a key. Set {names}.")
    return request


def _endpoint(provider: str, path: str) -> Endpoint:
    """Bedrock and Google also serve other providers' formats, at paths of their own."""
    if path.endswith(("/invoke", "/invoke-with-response-stream")):
        return Bedrock.api
    return Gemini.api if path.endswith(GOOGLE_ACTIONS) else wire_format(provider).api


def _first_set(environ: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    return next((value for name in names if (value := environ.get(name, "").strip())), None)


def _refuse_other_service(url: str, api: Endpoint) -> None:
    """A cloud's customers chose where their data goes, so it is not sent to the model's maker."""
    for service, pattern in _CLOUDS.items():
        if pattern.search(url) and not (api is Bedrock.api and service == "AWS"):
            raise UsageError(
                f"This call was recorded on {service}, and would now go to {api.base_url}. Pass "
                "--agent, so that your own client sends it, or say where it goes with --base-url."
            )


def _region(url: str, environ: Mapping[str, str]) -> str:
    """The recorded region, since a model's id may be valid there alone."""
    if recorded := _AWS_REGION.search(split_url(url)[0]):
        return recorded[1]
    return _first_set(environ, ("AWS_REGION", "AWS_DEFAULT_REGION")) or "us-east-1"


def _from_vertex(provider: str, request: Request) -> Request:
    """Converts a Vertex AI request for the model maker's own API, which takes a plain key."""
    origin, path, query = split_url(request.url)
    if provider != "anthropic" or not path.endswith("awPredict"):
        return replace(request, url=origin + _VERTEX.sub("/v1beta", path) + query)
    body = tj.as_dict(tj.parse(request.body))
    model = (wire_format(provider).model(path, body) or "").replace("@", "-")
    request = replace(request, url=origin + "/v1/messages")
    return rewrite(provider, request, model=model, set={"anthropic_version": None})


def _sign_for_aws(request: Request, region: str, environ: Mapping[str, str]) -> Request:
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
    SigV4Auth(keys, "bedrock", region).add_auth(unsigned)
    return replace(request, headers=dict(unsigned.headers))
