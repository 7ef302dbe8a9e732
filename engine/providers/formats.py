"""The table of wire formats, and the functions that read a call in any of them."""

import re
from dataclasses import replace
from functools import lru_cache

from replay_engine.calls import ModelInvocation, Response
from replay_engine.errors import UsageError
from replay_engine.jsontext import Json
from replay_engine.providers import base
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.anthropic import Anthropic
from replay_engine.providers.bedrock import Bedrock
from replay_engine.providers.embeddings import Embeddings
from replay_engine.providers.frames import read_documents
from replay_engine.providers.gemini import Gemini
from replay_engine.providers.neutral import Prompt, Reply
from replay_engine.providers.ollama import Ollama
from replay_engine.providers.openai_chat import Local, OpenAIChat
from replay_engine.providers.openai_responses import POLL, OpenAIResponses

FORMATS: dict[str, base.WireFormat] = {
    "openai-chat": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
    "bedrock": Bedrock(),
    "ollama": Ollama(),
    "embeddings": Embeddings(),
    "local": Local(),
}
"""Every wire format, by the name that is stored with its calls. The first that fits is taken."""
CONVERSATION = tuple(dict.fromkeys(wire.conversation for wire in FORMATS.values()))
"""The members of a request in which one format or another holds the messages."""

_IN_PROMPT = {"model", "tools", *CONVERSATION}.union(*(w.prompt_members for w in FORMATS.values()))
_ID_KEYS = {"id", "call_id", "item_id", "toolUseId", "responseId", "system_fingerprint"}
_ID_HEADER = re.compile("request-?id$")
# Where a model writes ids of the user's, and where a provider repeats the request.
_NOT_THE_PROVIDERS = {"input", "args", "arguments", "json", "metadata", "tools", "prompt", "text"}
# A word or a number could be in other text by chance.
_LIKE_AN_ID = re.compile(r"(?=.*[A-Za-z])(?=.*\d|.{16})[\w.:-]{6,200}", re.ASCII)


def wire_format(provider: str) -> base.WireFormat:
    if provider not in FORMATS:
        raise UsageError(
            f"This release cannot send a request in the format {provider!r}. Upgrade replay-engine."
        )
    return FORMATS[provider]


def split_url(url: str) -> tuple[str, str, str]:
    """A URL's origin, its path with no final slash, and its query with the question mark."""
    address, mark, query = url.partition("#")[0].partition("?")
    start = address.find("/", address.find("://") + 3) if "://" in address else 0
    if start < 0:
        return address, "", mark + query
    return address[:start], address[start:].rstrip("/"), mark + query


def recognise(method: str, url: str, body: bytes) -> tuple[str, Json] | None:
    """The provider and the parsed body of a model call, on any host. `None` for other HTTP."""
    (path, names), method = _formats_for(url), method.upper()
    if method == "GET":
        return ("openai-responses", None) if POLL.search(path) else None
    if method == "POST" and names and isinstance(parsed := tj.parse(body), dict):
        for name in names:
            if FORMATS[name].fits(path, parsed):
                return name, parsed
    return None


def route(provider: str, url: str) -> str:
    """The part of a call's path that an SDK appends to its base URL."""
    path = split_url(url)[1]
    return FORMATS[provider].route(path) if provider in FORMATS else path


def read_settings(provider: str, url: str, body: Json) -> tuple[str | None, dict[str, Json]]:
    """The model asked for and the sampling parameters. It does not walk the messages."""
    if (wire := FORMATS.get(provider)) is None:
        return None, {}
    body = tj.as_dict(body)
    return wire.model(_formats_for(url)[0], body), base.read_parameters(body, wire.parameters)


def other_settings(provider: str, body: Json) -> dict[str, Json]:
    """The members of a request that its neutral form leaves out, such as `tool_choice`."""
    if (wire := FORMATS.get(provider)) is None or provider == "embeddings":
        return {}
    rest = {name: value for name, value in tj.as_dict(body).items() if name not in _IN_PROMPT}
    for path in wire.parameters.values():
        rest = tj.put(rest, path, None)
    return {name: value for name, value in rest.items() if value != {}}


def read_prompt(provider: str, url: str, body: Json) -> Prompt:
    """A parsed request in the neutral form."""
    if (wire := FORMATS.get(provider)) is None:
        return Prompt()
    model, parameters = read_settings(provider, url, body)
    try:
        prompt = wire.prompt(tj.as_dict(body))
    except RecursionError:
        return Prompt(model, parameters=parameters)
    forced = base.read_forced_tool(body, prompt.tools)
    return replace(prompt, model=model, parameters=parameters, forced_tool=forced)


def prompt_of(call: ModelInvocation) -> Prompt:
    """A call's request in the neutral form."""
    return read_prompt(call.provider, call.request.url, tj.parse(call.request.body))


def read_reply(provider: str, response: Response) -> Reply:
    """Reads a response, plain or streamed, complete or cut off. It never raises."""
    try:
        if response.status >= 300:
            return Reply(error=_http_error(response), decides=False)
        reply = _read_body(provider, response.body)
    except RecursionError:
        reply = None
    if reply is None:
        return Reply(complete=False, decides=False)
    # An error ends a stream for good, and what came before it was never acted on.
    return reply if reply.error is None else replace(reply, complete=True, decides=False)


def has_ended(provider: str, response: Response) -> bool:
    """Whether the provider has nothing more to send, even if the connection is still open."""
    reply = read_reply(provider, response)
    if not reply.complete or reply.error is not None:
        return reply.complete
    body = response.body
    return body.lstrip()[:1] == b"{" or FORMATS[provider].end_marker in body[-4096:]


def comparable(provider: str, body: Json) -> Json:
    """The request with its call ids numbered, and parallel results in the order called."""
    wire = FORMATS.get(provider)
    return wire.comparable(body) if wire and isinstance(body, dict) else body


def issued_ids(response: Response) -> set[str]:
    """The ids that a provider gave to a response, and to the calls and items in it."""
    found = {value for name, value in response.headers.items() if _ID_HEADER.search(name)}
    nodes: list[Json] = list(read_documents(response.body).items)
    for node in nodes:
        if isinstance(node, list):
            nodes += (item for item in node if isinstance(item, dict))
        elif isinstance(node, dict):
            found.update(tj.as_str(node[key]) for key in _ID_KEYS & node.keys())
            nodes += (member for key, member in node.items() if key not in _NOT_THE_PROVIDERS)
    return set(filter(_LIKE_AN_ID.fullmatch, found))


@lru_cache(maxsize=64)
def _formats_for(url: str) -> tuple[str, tuple[str, ...]]:
    """A URL's path, and the formats whose calls may have it."""
    path = split_url(url)[1]
    return path, tuple(name for name, wire in FORMATS.items() if path.endswith(wire.endings))


def _read_body(provider: str, body: bytes) -> Reply | None:
    if provider == "local" and body[:1] == b'"':
        return Reply(tj.as_str(tj.parse(body)))
    found = read_documents(body)
    return FORMATS[provider].reply(found) if found.items and provider in FORMATS else None


def _http_error(response: Response) -> str:
    body = tj.at(read_documents(response.body).items, 0)
    message = base.read_error(tj.at(body, "error") or body)
    message = message or response.body[:500].decode(errors="replace").strip()
    return f"HTTP {response.status}: {message}" if message else f"HTTP {response.status}"
