"""Reads one part of a message, in the dialect of any provider or framework."""

from typing import TypeAlias

from replay_engine.importing.chat.turns import Decided, Gaps, Turn, text_part
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

Part: TypeAlias = dict[str, Json] | Decided | Turn
"""An OpenAI Chat content part, a tool call, or a tool's result."""

_TEXTS = {"text", "input_text", "output_text", "refusal"}
_CALLS = {"tool_use", "tool_call", "tool-call", "function_call", "function", "custom_tool_call"}
_RESULTS = {
    "tool_result",
    "tool-result",
    "tool_call_response",
    "function_call_output",
    "custom_tool_call_output",
}
_REASONING = {"thinking", "redacted_thinking", "reasoning", "reasoningContent"}
_MEDIA = {"image", "image_url", "input_image", "uri", "blob", "file", "input_file", "document"}
# Gemini and Bedrock name a part by its only key, where the others give it a type.
_KEYED = {
    "function_call": "tool_call",
    "functionCall": "tool_call",
    "toolUse": "tool_call",
    "function_response": "tool_result",
    "functionResponse": "tool_result",
    "toolResult": "tool_result",
    "inline_data": "blob",
    "inlineData": "blob",
    "file_data": "uri",
    "fileData": "uri",
    "reasoningContent": "reasoning",
}
_CALL_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")


def read_parts(content: Json, gaps: Gaps) -> list[Part]:
    listed = content if isinstance(content, list) else [] if content is None else [content]
    return [part for value in listed if (part := _read_part(value, gaps)) is not None]


def is_part(value: Json) -> bool:
    """Whether the value is a message part, rather than data that happens to be an object."""
    if not isinstance(value, dict):
        return False
    kind, _ = _kind(value)
    if kind == "text":
        return "type" in value or len(value) == 1
    return kind in _TEXTS | _CALLS | _RESULTS | _REASONING | _MEDIA


def read_call(call: dict[str, Json]) -> Decided | None:
    inner = tj.load_dict(tj.first(call, "function", "custom")) or call
    name = tj.first_text(inner, "name", "toolName", "tool_name")
    written = tj.first(inner, "arguments", "args", "input")
    return Decided(name, written, tj.first_text(call, *_CALL_IDS)) if name else None


def read_result(value: Json, gaps: Gaps) -> Json:
    """What a tool returned, without the parts that a provider wraps it in."""
    if not (isinstance(value, list) and value and all(map(is_part, value))):
        return value
    parts = [part for part in read_parts(value, gaps) if isinstance(part, dict)]
    texts = [part["text"] for part in parts if part["type"] == "text"]
    if len(texts) < len(parts):
        gaps.add("images and files in tool results are left out")
    return "\n".join(texts)


def _kind(part: dict[str, Json]) -> tuple[str, dict[str, Json]]:
    if kind := tj.first_text(part, "type"):
        return kind, part
    if part.get("thought"):
        return "reasoning", part
    for key, kind in _KEYED.items():
        if isinstance(part.get(key), dict):
            return kind, part[key]
    if "toolName" in part:
        return "tool_call", part
    if part.keys() == {"json"}:
        return "text", {"text": tj.to_text(part["json"])}
    return ("text" if isinstance(part.get("text"), str) else ""), part


def _read_part(value: Json, gaps: Gaps) -> Part | None:
    if not isinstance(value, dict):
        return None if value is None else dict(text_part(tj.to_text(value)))
    kind, part = _kind(value)
    if kind in _TEXTS:
        return dict(text_part(tj.to_text(tj.first(part, "text", "content", "refusal") or "")))
    if kind in _REASONING:
        gaps.add("the model's reasoning is left out")
        return None
    if part.get("providerExecuted") or part.get("builtin") or _is_hosted(kind):
        gaps.add("tools that the provider ran itself are left out")
        return None
    if kind in _CALLS and (call := read_call(part)):
        return call
    if kind in _RESULTS:
        return _result(part, gaps)
    if kind == "input_audio" or (kind == "file" and isinstance(part.get("file"), dict)):
        return {"type": kind, kind: part.get(kind)}
    if kind in _MEDIA and (media := _media(kind, part)):
        return media
    if not kind and "cachePoint" not in part:
        return dict(text_part(tj.to_text(part)))
    if kind:
        gaps.add("message parts that OpenAI Chat has no form for are left out")
    return None


def _is_hosted(kind: str) -> bool:
    endings = ("_call", "_tool_use", "_tool_result", "_tool_call_response")
    return kind not in _CALLS and kind.endswith(endings)


def _result(part: dict[str, Json], gaps: Gaps) -> Turn:
    value = tj.first(part, "content", "response", "result", "output")
    failed = bool(tj.first(part, "is_error", "isError")) or part.get("status") == "error"
    if "toolCallId" in part and isinstance(value, dict) and value.keys() >= {"type", "value"}:
        failed, value = str(value["type"]).startswith("error"), value["value"]
    return Turn(
        "tool",
        name=tj.first_text(part, "name", "toolName"),
        call_id=tj.first_text(part, *_CALL_IDS),
        result=read_result(value, gaps),
        failed=failed,
    )


def _media(kind: str, part: dict[str, Json]) -> dict[str, Json] | None:
    if isinstance(part.get("image_url"), dict):
        return {"type": "image_url", "image_url": part["image_url"]}
    source = tj.load_dict(part.get("source")) or part
    if source.get("type") == "text":
        return dict(text_part(tj.to_text(source.get("data"))))
    mime = tj.first_text(source, "media_type", "mime_type", "mimeType", "mediaType") or ""
    url = tj.first_text(source, "image_url", "url", "uri", "file_uri", "fileUri", "file_data")
    data = tj.first_text(source, "data", "content", "base64", "image")
    if data and data.startswith(("data:", "http://", "https://")):
        url = data
    elif data and mime:
        url = f"data:{mime};base64,{data}"
    if url and ("image" in kind or mime.startswith("image/") or part.get("modality") == "image"):
        return {"type": "image_url", "image_url": {"url": url}}
    if url and url.startswith("data:application/pdf"):
        name = tj.first_text(part, "filename", "title") or "document.pdf"
        return {"type": "file", "file": {"filename": name, "file_data": url}}
    return None


def embedded_parts(content: Json) -> Json:
    """Content from a span attribute, where a list of parts can only be given as JSON text."""
    listed = tj.load_list(content)
    return listed if listed and all(map(is_part, listed)) else content
