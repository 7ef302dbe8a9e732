"""Gemini's generateContent, on the Gemini API and on Vertex AI."""

import re
from collections.abc import Iterable, Iterator

from replay_engine.jsontext import Json
from replay_engine.providers import shapes
from replay_engine.providers.callids import CallIds
from replay_engine.providers.frames import Documents
from replay_engine.providers.neutral import Message, Prompt, Reply, ToolCall, ToolDefinition, Usage
from replay_engine.providers.shapes import Object, Path, at, count, members, objects, string
from replay_engine.providers.wireformat import WireFormat

_VERSIONED = re.compile(r"/v\d\w*/(?:projects|publishers|models|tunedModels)/.*")
_CONFIG = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "max_tokens": "maxOutputTokens",
    "seed": "seed",
    "stop": "stopSequences",
    "n": "candidateCount",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
    "thinking": "thinkingConfig",
}
_ABOUT_A_PART = ("thought", "thoughtSignature", "thought_signature")


class Gemini(WireFormat):
    endings = (":generateContent", ":streamGenerateContent")
    parameters = {name: ("generationConfig", key) for name, key in _CONFIG.items()}  # noqa: RUF012

    def fits(self, path: str, body: Object) -> bool:
        return "contents" in body

    def route(self, path: str) -> str:
        return google_route(path)

    def prompt(self, body: Object) -> Prompt:
        system = objects(at(body, _spelling(body, "systemInstruction"), "parts"))
        tools = objects(body.get("tools"))
        return Prompt(
            system=shapes.paragraphs(string(part.get("text")) for part in system),
            messages=tuple(m for turn in objects(body.get("contents")) for m in _messages(turn)),
            tools=tuple(definition for tool in tools for definition in _definitions(tool)),
            real_effects=tuple(
                f"the provider may call the MCP server {string(server.get('name'))!r}"
                for tool in tools
                for server in objects(_field(tool, "mcpServers"))
            ),
        )

    def reply(self, documents: Documents) -> Reply:
        parts: list[Object] = []
        searches: list[ToolCall] = []
        usage: Object = {}
        revision = error = None
        answered = finished = False
        for chunk in documents.items:
            revision = string(chunk.get("modelVersion")) or revision
            usage = members(chunk.get("usageMetadata")) or usage
            error = error or chunk.get("error")
            if at(chunk, "promptFeedback", "blockReason"):
                answered = finished = True
            for candidate in objects(chunk.get("candidates")):
                if not candidate.get("index"):
                    parts += objects(at(candidate, "content", "parts"))
                    answered, finished = True, finished or bool(candidate.get("finishReason"))
                    if queries := at(candidate, "groundingMetadata", "webSearchQueries"):
                        searches = [ToolCall("google_search", {"queries": queries})]
        return Reply(
            _text(parts),
            _calls(parts),
            tuple(_provider_calls(parts)) or tuple(searches),
            revision,
            Usage(
                count(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")),
                count(usage.get("cachedContentTokenCount")),
                count(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")),
            ),
            complete=finished or not documents.streamed,
            error=shapes.error_text(error),
            decides=answered,
        )

    def with_system(self, body: Object, system: str) -> Object:
        path = (_spelling(body, "systemInstruction"), "parts")
        return members(shapes.put(body, path, [{"text": system}]))

    def comparable(self, body: Object) -> Object:
        if not isinstance(body.get("contents"), list):
            return body
        ids = CallIds()
        return body | {"contents": [_numbered(turn, ids) for turn in body["contents"]]}

    def credentials(self, body: Object) -> Iterable[Path]:
        for index, tool in enumerate(objects(body.get("tools"))):
            servers = _spelling(tool, "mcpServers")
            for number, server in enumerate(objects(tool.get(servers))):
                transport = ("tools", index, servers, number)
                for key in ("headers", "url"):
                    yield (*transport, _spelling(server, "streamableHttpTransport"), key)
            for name, settings in tool.items():
                yield ("tools", index, name, _spelling(members(settings), "apiKey"))


def google_route(path: str) -> str:
    found = _VERSIONED.search(path)
    return found[0] if found else "/v1beta/models/" + path.rpartition("/")[2]


def _spelling(owner: Object, name: str) -> str:
    """The key under which `owner` has a field: the API takes snake case as well."""
    if name in owner:
        return name
    snake = re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
    return snake if snake in owner else name


def _field(owner: Json, name: str) -> Json:
    return at(owner, _spelling(members(owner), name))


def _text(parts: list[Object]) -> str:
    return "".join(string(part.get("text")) for part in parts if not part.get("thought"))


def _calls(parts: list[Object]) -> tuple[ToolCall, ...]:
    calls: list[ToolCall] = []
    for call in (call for part in parts for call in objects(_field(part, "functionCall"))):
        if call.get("name") or not calls:
            arguments = shapes.arguments(call.get("args"))
            calls.append(
                ToolCall(string(call.get("name")), arguments, string(call.get("id")) or None)
            )
        # Vertex AI can stream a call's arguments, as values at JSON paths.
        for piece in objects(call.get("partialArgs")):
            last = calls.pop()
            calls.append(ToolCall(last.name, _with_piece(last.arguments, piece), last.id))
    return tuple(calls)


def _with_piece(arguments: Json, piece: Object) -> Json:
    steps = re.findall(r"\.([^.\[]+)|\[(\d{1,9})\]", string(piece.get("jsonPath")))
    path = tuple(name or int(index) for name, index in steps)
    value = next((piece[key] for key in ("numberValue", "boolValue") if key in piece), None)
    if "stringValue" in piece:
        value = string(at(arguments, *path)) + string(piece["stringValue"])
    return _grown(arguments, path, value)


def _grown(value: Json, path: Path, part: Json) -> Json:
    if not path:
        return part
    key, inner = path[0], _grown(at(value, path[0]), path[1:], part)
    if isinstance(key, str):
        return members(value) | {key: inner}
    items = value if isinstance(value, list) else []
    return [*items[:key], inner, *items[key + 1 :]]


def _provider_calls(parts: list[Object]) -> Iterator[ToolCall]:
    for part in parts:
        if code := part.get("executableCode"):
            yield ToolCall("code_execution", code)
        for call in objects(part.get("toolCall")):
            name, arguments = string(call.get("toolType")).lower(), call.get("args") or {}
            yield ToolCall(name, arguments, string(call.get("id")) or None)


def _definitions(tool: Object) -> Iterator[ToolDefinition]:
    declarations = _spelling(tool, "functionDeclarations")
    for function in objects(tool.get(declarations)):
        yield shapes.definition(function, "parameters", _spelling(function, "parametersJsonSchema"))
    for name, settings in tool.items():
        if name != declarations:
            yield ToolDefinition(name, parameters=settings)


def _messages(turn: Object) -> Iterator[Message]:
    parts, attachments = [], []
    for part in objects(turn.get("parts")):
        if result := members(_field(part, "functionResponse")):
            files = tuple(shapes.attachment("file", file) for file in objects(result.get("parts")))
            call_id = string(result.get("id")) or None
            yield Message("tool", shapes.as_text(result.get("response")), (), call_id, files)
            continue
        parts.append(part)
        kind = next((key for key in part if key not in _ABOUT_A_PART), "text")
        if "text" not in part and kind != "text" and not _field(part, "functionCall"):
            attachments.append(shapes.attachment(kind, part[kind]))
    if turn.get("role") == "model":
        yield Message("assistant", _text(parts), _calls(parts), attachments=tuple(attachments))
    elif parts:
        yield Message("user", _text(parts), attachments=tuple(attachments))


def _pairing(use: Json) -> Json:
    """What ties a result to its call. Older models issue no id, which leaves the name."""
    return (use.get("id") or use.get("name") or "") if isinstance(use, dict) else None


def _numbered(turn: Json, ids: CallIds) -> Json:
    if not isinstance(at(turn, "parts"), list):
        return turn

    def labelled(part: Object, field: str, label: str) -> Json:
        return shapes.put(part, (_spelling(part, field), "id"), label)

    parts = [
        part
        if (key := _pairing(_field(part, "functionCall"))) is None
        else labelled(part, "functionCall", ids.call(key))
        for part in turn["parts"]
    ]
    parts = ids.results(
        parts,
        lambda part: _pairing(_field(part, "functionResponse")),
        lambda part, label: labelled(part, "functionResponse", label),
    )
    return turn | {"parts": parts}
