"""Splits a response body into its JSON documents, and puts changed documents back.

A body is plain JSON, JSON lines, server-sent events, or AWS's binary event stream. The bytes tell
which, because proxies and vendors drop or garble the content type.
"""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from replay_engine.jsontext import dumps
from replay_engine.providers.tolerant_json import Object, as_dict, as_dicts, as_str, at, parse

Framing: TypeAlias = Literal["json", "lines", "sse", "aws"]
Frame: TypeAlias = tuple[int, int, bytes, bytes]
"""A document's start and end in the body, its event's name, and its text with no framing."""

_BOM = b"\xef\xbb\xbf"
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{\"]")
_NEXT_LINE = re.compile(rb"\{[^\n]*\}\r?\n\{")
_TORN = b":torn"
"""The name given to an AWS frame that was cut off."""
_PRELUDE = struct.Struct(">III")
_FIXED_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Documents(NamedTuple):
    """The JSON objects in a body. A document that is cut off or is not an object is left out."""

    items: list[Object]
    streamed: bool
    done: bool = False
    """Whether the stream has OpenAI's `[DONE]` line."""


def read_documents(body: bytes) -> Documents:
    framing = framing_of(body)
    if framing == "aws":
        return Documents(list(_aws_events(body)), streamed=True)
    if framing == "lines":
        return Documents(as_dicts(list(map(parse, body.splitlines()))), streamed=True)
    if framing == "json":
        # Gemini streams a JSON array unless it is asked for server-sent events.
        value = parse(body)
        return Documents(as_dicts(value), isinstance(value, list))
    items, done = [], False
    for _, _, name, payload in _sse_frames(body):
        if payload[:6] == b"[DONE]":
            done = True
        elif isinstance(item := parse(payload), dict):
            items.append({"error": item} if name == b"error" and "error" not in item else item)
        elif name == b"error":
            items.append({"error": _text(payload)})
    return Documents(items, streamed=True, done=done)


def framing_of(body: bytes) -> Framing:
    """Text that is none of these, such as an error page, counts as a stream with no events."""
    if _JSON_START.match(body):
        return "lines" if b"\n{" in body and _NEXT_LINE.match(body) else "json"
    return "aws" if _aws_length(body, 0) else "sse"


def split_frames(body: bytes, framing: Framing) -> list[Frame]:
    if framing == "json":
        return [(0, len(body), b"", body)]
    if framing == "lines":
        return [(*line.span(), b"", line[0]) for line in re.finditer(rb"[^\r\n]+", body)]
    return list(_sse_frames(body) if framing == "sse" else _aws_frames(body))


def encode_frame(body: bytes, framing: Framing, frame: Frame, payload: bytes) -> bytes:
    """The bytes that replace the frame's part of the body, so that it holds this payload."""
    start, end, name, _ = frame
    if framing == "sse":
        # Another field, or a comment, may lie between two `data` lines of one event.
        others = [line for line in body[start:end].splitlines()[1:] if line[:5] != b"data:"]
        return b"\n".join([payload.replace(b"\n", b"\ndata: "), *others])
    if framing != "aws" or name == _TORN:
        return payload
    block = _aws_header_block(body, start)
    if name == b"chunk":
        payload = dumps({"bytes": base64.b64encode(payload).decode()}).encode()
    elif old := _aws_headers(block).get(":error-message"):
        new = as_str(at(parse(payload), "message")).encode(errors="replace")[:0xFFFF]
        block = block.replace(len(old).to_bytes(2) + old, len(new).to_bytes(2) + new)
    sizes = struct.pack(">II", 16 + len(block) + len(payload), len(block))
    encoded = sizes + zlib.crc32(sizes).to_bytes(4) + block + payload
    return encoded + zlib.crc32(encoded).to_bytes(4)


def _sse_frames(body: bytes) -> Iterator[Frame]:
    name, data = b"", list[bytes]()
    position = start = end = len(_BOM) if body.startswith(_BOM) else 0
    for line in (*body[position:].splitlines(keepends=True), b"\n"):
        if line[:5] == b"data:":
            skip = 6 if line[5:6] == b" " else 5
            start = start if data else position + skip
            data.append(text := line[skip:].rstrip(b"\r\n"))
            end = position + skip + len(text)
        elif line[0] in b"\r\n":
            if data:
                yield start, end, name, b"\n".join(data)
            name, data = b"", []
        elif line[:6] == b"event:":
            name = line[6:].strip()
        position += len(line)


def _aws_frames(body: bytes) -> Iterator[Frame]:
    start = 0
    while (length := _aws_length(body, start)) and (end := start + length) <= len(body):
        headers = _aws_headers(block := _aws_header_block(body, start))
        name = headers.get(":event-type", b"")
        payload = body[start + _PRELUDE.size + len(block) : end - 4]
        if name == b"chunk":  # InvokeModel wraps each event of the model's own format
            with suppress(ValueError):
                payload = base64.b64decode(as_str(at(parse(payload), "bytes"))) or payload
        elif (message := headers.get(":error-message")) and not at(parse(payload), "message"):
            payload = dumps({"message": _text(message)}).encode()
        yield start, end, name, payload
        start = end
    if start < len(body):
        yield start, len(body), _TORN, body[start:]


def _aws_events(body: bytes) -> Iterator[Object]:
    for start, _, name, text in _aws_frames(body):
        if name == _TORN:
            return
        payload = as_dict(parse(text))
        headers = {} if name else _aws_headers(_aws_header_block(body, start))
        if kind := headers.get(":exception-type") or headers.get(":error-code"):
            yield {"error": {"type": _text(kind), "message": payload.get("message")}}
        else:
            yield payload if name == b"chunk" else {_text(name): payload}


def _aws_length(body: bytes, start: int) -> int:
    """The length of the frame that starts here, or 0 if none does."""
    if len(body) - start < _PRELUDE.size:
        return 0
    total, _, checksum = _PRELUDE.unpack_from(body, start)
    return int(total) if total >= 16 and zlib.crc32(body[start : start + 8]) == checksum else 0


def _aws_header_block(body: bytes, start: int) -> bytes:
    first = start + _PRELUDE.size
    return body[first : first + _PRELUDE.unpack_from(body, start)[1]]


@lru_cache(maxsize=64)  # a stream repeats the same few
def _aws_headers(block: bytes) -> dict[str, bytes]:
    """The headers whose values are text or bytes."""
    headers, start = {}, 0
    while start < len(block) and (name_end := start + 1 + block[start]) < len(block):
        name, kind, start = block[start + 1 : name_end], block[name_end], name_end + 1
        if kind in _FIXED_HEADER_SIZES:
            start += _FIXED_HEADER_SIZES[kind]
        else:
            end = start + 2 + int.from_bytes(block[start : start + 2])
            headers[_text(name)], start = block[start + 2 : end], end
    return headers


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
