"""Embeddings from any vendor. They are model calls, but never decisions."""

from collections.abc import Iterator

from replay_engine.jsontext import Json
from replay_engine.providers import base
from replay_engine.providers import tolerant_json as tj
from replay_engine.providers.frames import Documents
from replay_engine.providers.gemini import google_route
from replay_engine.providers.neutral import Message, Prompt, Reply, Usage
from replay_engine.providers.openai_chat import OpenAIChat
from replay_engine.providers.tolerant_json import Object, as_dicts, as_str, at
from replay_engine.providers.usage import read_usage

GOOGLE_ACTIONS = (":embedContent", ":batchEmbedContents", ":predict")
_INPUTS = ("input", "inputs", "texts", "inputText", "content", "requests", "instances")


class Embeddings(base.WireFormat):
    api = OpenAIChat.api
    conversation = "input"
    endings = ("/embeddings", "/embed", "/invoke", *GOOGLE_ACTIONS)
    parameters = base.top_level("dimensions")

    def fits(self, path: str, body: Object) -> bool:
        if body.keys().isdisjoint(_INPUTS):
            return False
        if path.endswith(("/embeddings", "/embed")):
            return isinstance(body.get("model"), str) or "/deployments/" in path
        return "embed" in path.lower()

    def route(self, path: str) -> str:
        if path.endswith(GOOGLE_ACTIONS):
            return google_route(path)
        if path.endswith("/invoke"):
            return path[max(path.find("/model/"), 0) :]
        return "/embed" if path.endswith("/embed") else "/embeddings"

    def prompt(self, body: Object) -> Prompt:
        given = next((body[key] for key in _INPUTS if key in body), None)
        return Prompt(messages=tuple(Message("user", text) for text in _texts(given)))

    def reply(self, documents: Documents) -> Reply:
        body = documents.items[0]
        # Bedrock's Titan and Ollama give their count in the body itself, and Voyage only a total.
        usage = at(body, "usage") or at(body, "usageMetadata") or at(body, "meta", "billed_units")
        tokens = read_usage(usage or body).input
        if tokens is None:
            tokens = tj.load_count(at(usage, "total_tokens"))
        return Reply(
            revision=as_str(at(body, "model")) or None,
            usage=Usage(tokens),
            error=base.read_error(at(body, "error")),
            decides=False,
        )

    def with_system(self, body: Object, system: str) -> Object:
        return body

    def with_model(self, path: str, body: Object, model: str) -> tuple[str, Object]:
        path, body = super().with_model(path, body, model)
        if requests := as_dicts(body.get("requests")):
            named = {"model": "models/" + model.removeprefix("models/")}
            body = body | {"requests": [request | named for request in requests]}
        return path, body


def _texts(given: Json) -> Iterator[str]:
    if isinstance(given, list) and not isinstance(at(given, 0), int):
        for item in given:
            yield from _texts(item)
    elif isinstance(given, dict) and (keys := given.keys() & {"content", "parts", "text"}):
        yield from _texts(given[min(keys)])
    elif given is not None:
        yield tj.to_text(given)
