"""Amazon Bedrock's Converse and ConverseStream."""

from collections.abc import Iterator

from replay_engine.jsontext import Json
from replay_engine.providers import shapes
from replay_engine.providers.callids import CallIds
from replay_engine.providers.frames import Documents
from replay_engine.providers.neutral import Message, Prompt, Reply, ToolCall, Usage
from replay_engine.providers.shapes import Object, at, count, members, objects, string
from replay_engine.providers.wireformat import WireFormat

_CONFIG = {
    "temperature": "temperature",
    "top_p": "topP",
    "max_tokens": "maxTokens",
    "stop": "stopSequences",
}
_NO_ATTACHMENT = ("text", "json", "toolUse", "toolResult", "reasoningContent", "cachePoint")


class Bedrock(WireFormat):
    endings = ("/converse", "/converse-stream")
    parameters = {name: ("inferenceConfig", key) for name, key in _CONFIG.items()}  # noqa: RUF012
    last_words = b"metadata"

    def fits(self, path: str, body: Object) -> bool:
        return "/model/" in path and ("messages" in body or "promptVariables" in body)

    def route(self, path: str) -> str:
        return path[max(path.find("/model/"), 0) :]

    def prompt(self, body: Object) -> Prompt:
        specs = [
            members(tool.get("toolSpec") or tool.get("systemTool"))
            for tool in objects(at(body, "toolConfig", "tools"))
        ]
        return Prompt(
            system=shapes.paragraphs(string(b.get("text")) for b in objects(body.get("system"))),
            messages=tuple(m for turn in objects(body.get("messages")) for m in _messages(turn)),
            tools=tuple(
                shapes.definition(spec | members(spec.get("inputSchema")), "json")
                for spec in specs
                if spec
            ),
        )

    def reply(self, documents: Documents) -> Reply:
        body = _assembled(documents.items) if documents.streamed else documents.items[0]
        blocks, usage = (
            objects(at(body, "output", "message", "content")),
            members(body.get("usage")),
        )
        uses = [use for block in blocks for use in objects(block.get("toolUse"))]
        cached = usage.get("cacheReadInputTokens")
        return Reply(
            _text(blocks),
            tuple(_call(use) for use in uses if use.get("type") != "server_tool_use"),
            tuple(_call(use) for use in uses if use.get("type") == "server_tool_use"),
            # Bedrock names the model that it served only when a prompt router chose it.
            string(at(body, "trace", "promptRouter", "invokedModelId")) or None,
            Usage(
                count(usage.get("inputTokens"), cached, usage.get("cacheWriteInputTokens")),
                count(cached),
                count(usage.get("outputTokens")),
            ),
            complete="stopReason" in body or not documents.streamed,
            error=shapes.error_text(body.get("error")),
            decides="output" in body,
        )

    def with_system(self, body: Object, system: str) -> Object:
        markers = [block for block in objects(body.get("system")) if "cachePoint" in block]
        return body | {"system": [{"text": system}, *markers[:1]]}

    def comparable(self, body: Object) -> Object:
        if not isinstance(body.get("messages"), list):
            return body
        ids = CallIds()
        return body | {"messages": [_numbered(turn, ids) for turn in body["messages"]]}


def _text(blocks: list[Object]) -> str:
    cited = (objects(at(block, "citationsContent", "content")) or [block] for block in blocks)
    return "".join(shapes.as_text(b.get("text", b.get("json"))) for parts in cited for b in parts)


def _attachments(blocks: list[Object]) -> tuple[str, ...]:
    return tuple(
        shapes.attachment(kind, part)
        for block in blocks
        for kind, part in block.items()
        if kind not in _NO_ATTACHMENT
    )


def _call(use: Object) -> ToolCall:
    arguments = shapes.arguments(use.get("input"))
    return ToolCall(string(use.get("name")), arguments, string(use.get("toolUseId")) or None)


def _messages(turn: Object) -> Iterator[Message]:
    blocks = objects(turn.get("content"))
    if turn.get("role") == "assistant":
        calls = tuple(_call(use) for block in blocks for use in objects(block.get("toolUse")))
        yield Message("assistant", _text(blocks), calls, attachments=_attachments(blocks))
        return
    results = [result for block in blocks for result in objects(block.get("toolResult"))]
    for result in results:
        parts, call_id = objects(result.get("content")), string(result.get("toolUseId")) or None
        yield Message("tool", _text(parts), call_id=call_id, attachments=_attachments(parts))
    text, attachments = _text(blocks), _attachments(blocks)
    if text or attachments or not results:
        yield Message("user", text, attachments=attachments)


def _numbered(turn: Json, ids: CallIds) -> Json:
    if not isinstance(at(turn, "content"), list):
        return turn
    blocks = [
        block
        if (key := at(block, "toolUse", "toolUseId")) is None
        else shapes.put(block, ("toolUse", "toolUseId"), ids.call(key))
        for block in turn["content"]
    ]
    blocks = ids.results(
        blocks,
        lambda block: at(block, "toolResult", "toolUseId"),
        lambda block, label: shapes.put(block, ("toolResult", "toolUseId"), label),
    )
    return turn | {"content": blocks}


def _assembled(events: list[Object]) -> Object:
    """The Converse response that a stream's events add up to."""
    body: Object = {}
    blocks: dict[str, Object] = {}
    for kind, payload in (pair for event in events for pair in event.items()):
        place = shapes.as_text(at(payload, "contentBlockIndex"))
        if kind == "contentBlockStart":
            blocks[place] = dict(members(at(payload, "start")))
        elif kind == "contentBlockDelta":
            for path in (("text",), ("toolUse", "input")):
                if piece := string(at(payload, "delta", *path)):
                    block = blocks.get(place)
                    blocks[place] = shapes.put(block, path, string(at(block, *path)) + piece)
        elif kind in ("messageStop", "metadata"):
            body |= members(payload)
        elif kind == "error":
            body["error"] = payload
    return body | {"output": {"message": {"content": list(blocks.values())}}}
