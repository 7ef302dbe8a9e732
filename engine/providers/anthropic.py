"""Anthropic Messages, also as Vertex AI and Bedrock's InvokeModel serve it."""

from collections.abc import Iterable, Iterator

from replay_engine.jsontext import Json
from replay_engine.providers import shapes
from replay_engine.providers.callids import CallIds
from replay_engine.providers.frames import Documents
from replay_engine.providers.neutral import Message, Prompt, Reply, ToolCall, Usage
from replay_engine.providers.shapes import Object, Path, at, count, members, objects, string
from replay_engine.providers.wireformat import WireFormat

_RESOLD = (":rawPredict", ":streamRawPredict", "/invoke", "/invoke-with-response-stream")


class Anthropic(WireFormat):
    endings = ("/messages", *_RESOLD)
    parameters = shapes.same_names("temperature", "top_p", "top_k", "max_tokens", "thinking") | {
        "stop": ("stop_sequences",),
        "reasoning_effort": ("output_config", "effort"),
    }

    def fits(self, path: str, body: Object) -> bool:
        if not isinstance(body.get("messages"), list):
            return False
        if path.endswith(_RESOLD):
            return "anthropic_version" in body
        return isinstance(body.get("model"), str) and "max_tokens" in body

    def route(self, path: str) -> str:
        if not path.endswith(_RESOLD):
            return "/v1/messages"
        return path[max(path.find("/projects/"), path.find("/model/"), 0) :]

    def prompt(self, body: Object) -> Prompt:
        system = body.get("system")
        return Prompt(
            system=string(system)
            or shapes.paragraphs(string(b.get("text")) for b in objects(system)),
            messages=tuple(m for turn in objects(body.get("messages")) for m in _messages(turn)),
            tools=tuple(shapes.definition(t, "input_schema") for t in objects(body.get("tools"))),
            real_effects=tuple(
                f"the provider may call the MCP server {string(server.get('name'))!r}"
                for server in objects(body.get("mcp_servers"))
            ),
        )

    def reply(self, documents: Documents) -> Reply:
        message = _assembled(documents.items) if documents.streamed else documents.items[0]
        blocks, usage = objects(message.get("content")), members(message.get("usage"))
        cached = usage.get("cache_read_input_tokens")
        return Reply(
            "".join(string(block.get("text")) for block in blocks if block.get("type") == "text"),
            tuple(_call(block) for block in blocks if block.get("type") == "tool_use"),
            tuple(_call(b) for b in blocks if string(b.get("type")).endswith("_tool_use")),
            string(message.get("model")) or None,
            Usage(
                count(usage.get("input_tokens"), cached, usage.get("cache_creation_input_tokens")),
                count(cached),
                count(usage.get("output_tokens")),
            ),
            complete=not documents.streamed
            or any(event.get("type") == "message_stop" for event in documents.items),
            error=shapes.error_text(message.get("error")),
            decides="content" in message,
        )

    def with_system(self, body: Object, system: str) -> Object:
        # The last block keeps its cache marker, so that cost stays comparable.
        blocks = objects(body.get("system"))
        return body | {"system": [blocks[-1] | {"text": system}] if blocks else system}

    def comparable(self, body: Object) -> Object:
        if not isinstance(body.get("messages"), list):
            return body
        ids = CallIds()
        return body | {"messages": [_numbered(turn, ids) for turn in body["messages"]]}

    def credentials(self, body: Object) -> Iterable[Path]:
        for index in range(len(objects(body.get("mcp_servers")))):
            yield from (("mcp_servers", index, key) for key in ("authorization_token", "url"))


def _call(block: Object) -> ToolCall:
    arguments = shapes.arguments(block.get("input"))
    return ToolCall(string(block.get("name")), arguments, string(block.get("id")) or None)


def _messages(turn: Object) -> Iterator[Message]:
    content, calls = turn.get("content"), []
    if isinstance(content, list):
        blocks, content = objects(content), []
        for block in blocks:
            if block.get("type") == "tool_result":
                text, attachments = shapes.content(block.get("content"))
                call_id = string(block.get("tool_use_id")) or None
                yield Message("tool", text, call_id=call_id, attachments=attachments)
            elif block.get("type") == "tool_use":
                calls.append(_call(block))
            else:
                content.append(shapes.put(block, ("cache_control",), None))
    text, attachments = shapes.content(content)
    if turn.get("role") == "assistant":
        yield Message("assistant", text, tuple(calls), attachments=attachments)
    elif content != []:
        role = turn.get("role")
        yield Message("system" if role == "system" else "user", text, attachments=attachments)


def _numbered(turn: Json, ids: CallIds) -> Json:
    if not isinstance(at(turn, "content"), list):
        return turn
    blocks = [
        block | {"id": ids.call(block.get("id"))}
        if string(at(block, "type")).endswith("tool_use")
        else block
        for block in turn["content"]
    ]
    blocks = ids.results(
        blocks,
        lambda block: at(block, "tool_use_id"),
        lambda block, label: block | {"tool_use_id": label},
    )
    return turn | {"content": blocks}


def _assembled(events: list[Object]) -> Object:
    """The message that a stream's events add up to."""
    message: Object = {}
    blocks: dict[str, Object] = {}
    for event in events:
        kind, place = event.get("type"), shapes.as_text(event.get("index"))
        if kind == "message_start":
            message = dict(members(event.get("message")))
        elif kind == "content_block_start":
            blocks[place] = dict(members(event.get("content_block")))
        elif kind == "content_block_delta" and place in blocks:
            block, delta = blocks[place], members(event.get("delta"))
            if text := string(delta.get("text")):
                block["text"] = string(block.get("text")) + text
            elif text := string(delta.get("partial_json")):
                block["input"] = string(block.get("input")) + text
        elif kind == "message_delta":
            counted = {k: v for k, v in members(event.get("usage")).items() if v is not None}
            message["usage"] = members(message.get("usage")) | counted
        elif "error" in event:
            message["error"] = event["error"]
    return message | {"content": objects(message.get("content")) + list(blocks.values())}
