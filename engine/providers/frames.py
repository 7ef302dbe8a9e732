"""Splits a response body into its JSON documents, whichever way they are framed.

The framing is told from the bytes: proxies and vendors drop or garble the content type.
"""

import base64
import binascii
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from replay_engine.providers.tolerant_json import Object, as_dict, as_dicts, as_str, parse

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*([\[{\"])")
_PRELUDE = struct.Struct(">III")
_FIXED_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Documents(NamedTuple):
    """What a body holds. A document that is cut off or is not an object is left out."""

    items: list[Object]
    streamed: bool
    done: bool = False
    """Whether the stream has OpenAI's `[DONE]` line."""


def documents(body: bytes) -> Documents:
    if frame_length(body, 0):
        return Documents(list(_aws_events(body)), streamed=True)
    if start := _JSON_START.match(body):
        # Gemini streams a JSON array unless it is asked for server-sent events.
        return Documents(as_dicts(parse(body)), streamed=start[1] == b"[")
    items, done = [], False
    for name, data in _server_sent_events(body):
        if data.startswith(b"[DONE]"):
            done = True
        elif isinstance(item := parse(data), dict):
            items.append({"error": item} if name == b"error" and "error" not in item else item)
        elif name == b"error":
            items.append({"error": data.decode(errors="replace")})
    return Documents(items, streamed=True, done=done)


def _server_sent_events(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    name, data = b"", list[bytes]()
    for line in (*body.removeprefix(b"\xef\xbb\xbf").splitlines(), b""):
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"event:"):
            name = line[6:].strip()
        elif not line:
            if data:
                yield name, b"\n".join(data)
            name, data = b"", []


def frame_length(body: bytes, start: int) -> int:
    """The length of the AWS event-stream frame that starts here, or 0 if none does."""
    if len(body) - start < _PRELUDE.size:
        return 0
    total, _, checksum = _PRELUDE.unpack_from(body, start)
    return int(total) if total >= 16 and zlib.crc32(body[start : start + 8]) == checksum else 0


def _aws_events(body: bytes) -> Iterator[Object]:
    start = 0
    while (total := frame_length(body, start)) and start + total <= len(body):
        payload_at = start + _PRELUDE.size + _PRELUDE.unpack_from(body, start)[1]
        headers = _aws_headers(body[start + _PRELUDE.size : payload_at])
        payload = as_dict(parse(body[payload_at : start + total - 4]))
        start += total
        if kind := headers.get(":exception-type") or headers.get(":error-code"):
            message = payload.get("message") or headers.get(":error-message")
            yield {"error": {"type": kind, "message": message}}
        elif headers.get(":event-type") == "chunk":
            # InvokeModel wraps each event of the model's own format.
            try:
                yield as_dict(parse(base64.b64decode(as_str(payload.get("bytes")).encode())))
            except (binascii.Error, UnicodeError):
                continue
        else:
            yield {headers.get(":event-type", ""): payload}


def _aws_headers(block: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(block) and (name_end := at + 1 + block[at]) < len(block):
        name, kind, at = block[at + 1 : name_end], block[name_end], name_end + 1
        if kind in _FIXED_HEADER_SIZES:
            at += _FIXED_HEADER_SIZES[kind]
        else:
            end = at + 2 + int.from_bytes(block[at : at + 2])
            headers[name.decode(errors="replace")] = block[at + 2 : end].decode(errors="replace")
            at = end
    return headers
