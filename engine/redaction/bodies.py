"""Redacts the requests and responses of models, and leaves them fit for their SDKs."""

import base64
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from replay_engine.jsontext import Json, dumps
from replay_engine.providers.frames import frame_length
from replay_engine.redaction.finder import SecretFinder, replaced

# The protocol's own words, and signed or encoded blobs that may look like anything.
_STRUCTURE = re.compile(
    r"role|type|object|model(Version)?|name|status|format|(\w+_)?id|\w+Id|\w*(_r|R)eason"
    r"|\w*[sS]ignature|encrypted_\w+|redactedContent|data|bytes|embedding|\w+(_t|T)ype"
)
# Where a tool's arguments or result appear as JSON rather than as text.
_DATA = ("input", "args", "json", "arguments", "variables", "promptVariables")
# What a request says of the user to the provider.
_ABOUT_THE_USER = re.compile(r"(request)?[mM]etadata|labels|user|safety_identifier")
_RESULTS = ("functionResponse", "function_response")
# The fields that a stream sends a few characters at a time.
_FRAGMENTS = re.compile(
    r"content|text|arguments|partial_json|delta|input|thinking|reasoning\w*|refusal"
)
_POSITIONS = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex")
_DATA_LINE = re.compile(rb"^data: ?(.+?)\r?$", re.MULTILINE)


def redact_document(finder: SecretFinder, node: Json, key: str = "") -> Json:
    """Paths apply to the user's data only: a path `name` must not hit a function's name."""
    if _ABOUT_THE_USER.fullmatch(key) and not (isinstance(node, dict) and "usage" in node):
        return finder.value(node, (key,))
    if isinstance(node, dict):
        if key in _DATA:
            return finder.value(node)
        return {
            name: redact_document(
                finder, item, "json" if key in _RESULTS and name == "response" else name
            )
            for name, item in node.items()
        }
    if isinstance(node, list):
        return [redact_document(finder, item, "" if key in _DATA else key) for item in node]
    if not isinstance(node, str) or _STRUCTURE.fullmatch(key):
        return node
    return node if node.startswith("data:") and ";base64," in node[:200] else finder.text(node)


def redact_fragments(finder: SecretFinder, fragments: Sequence[str]) -> list[str]:
    """Redacts a text that comes in pieces. A placeholder goes where its secret began."""
    spans = finder.spans("".join(fragments))
    pieces, start = [], 0
    for fragment in fragments:
        end = start + len(fragment)
        inside = [
            (max(a, start) - start, min(b, end) - start, new if a >= start else "")
            for a, b, new in spans
            if a < end and b > start
        ]
        pieces.append(replaced(fragment, inside))
        start = end
    return pieces


def redact_response(finder: SecretFinder, body: bytes) -> bytes:
    """Whatever holds no secret keeps its bytes."""
    frames = _frames(body)
    documents = [_parsed(frame.payload) for frame in frames]
    streamed = len(frames) > 1 or any(isinstance(document, list) for document in documents)
    redacted = [redact_document(finder, document) for document in documents]
    documents = with_joined_texts(finder, documents, redacted) if streamed else redacted
    parts: list[bytes] = []
    done = 0
    for frame, document in zip(frames, documents, strict=True):
        if document is None:  # an error page, or an event that was cut off
            text = finder.text(frame.payload.decode(errors="surrogateescape"))
            payload = text.encode(errors="surrogateescape")
        else:
            payload = (
                frame.payload if document == _parsed(frame.payload) else dumps(document).encode()
            )
        if payload != frame.payload:
            parts += (body[done : frame.start], frame.wrap(payload))
            done = frame.end
    return b"".join([*parts, body[done:]])


def with_joined_texts(finder: SecretFinder, events: list[Json], redacted: list[Json]) -> list[Json]:
    """Corrects events that were redacted one by one, where a text runs through several."""
    for place, text in _redact_joined(finder, events):
        holder: Any = redacted
        with suppress(KeyError):  # a key was itself a secret
            for key in place[:-1]:
                holder = holder[key]
            holder[place[-1]] = text
    return redacted


def _redact_joined(
    finder: SecretFinder, documents: list[Json]
) -> list[tuple[tuple[Any, ...], str]]:
    """The redacted fragments of each streamed text, and the place of each."""
    texts: dict[tuple[Any, ...], list[tuple[tuple[Any, ...], str]]] = defaultdict(list)

    def collect(node: Json, place: tuple[Any, ...], stream: tuple[Any, ...]) -> None:
        if isinstance(node, list):
            for index, item in enumerate(node):
                collect(item, (*place, index), stream)
        elif isinstance(node, dict):
            # Only an event's own type tells streams apart: a call has one in its first fragment.
            names = _POSITIONS if stream else (*_POSITIONS, "type")
            position = tuple(str(node[name]) for name in names if name in node)
            for key, item in node.items():
                below = (*stream, position, key)
                if isinstance(item, str) and _FRAGMENTS.fullmatch(key):
                    texts[below].append(((*place, key), item))
                elif key not in _DATA:
                    collect(item, (*place, key), below)

    collect(documents, (), ())
    return [
        (place, text)
        for found in texts.values()
        if len(found) > 1
        for (place, _), text in zip(
            found, redact_fragments(finder, [t for _, t in found]), strict=True
        )
    ]


@dataclass(frozen=True, slots=True)
class _Frame:
    """Where a JSON document lies in a body, and how to put another there."""

    start: int
    end: int
    payload: bytes
    wrap: Callable[[bytes], bytes] = bytes


def _frames(body: bytes) -> list[_Frame]:
    if frame_length(body, 0):
        return list(_aws_frames(body))
    lines = [] if body.lstrip()[:1] in b'{["' else list(_DATA_LINE.finditer(body))
    return [_Frame(*line.span(1), line[1]) for line in lines] or [_Frame(0, len(body), body)]


def _aws_frames(body: bytes) -> Iterator[_Frame]:
    start = 0
    while (total := frame_length(body, start)) and start + total <= len(body):
        payload_at = start + 12 + int.from_bytes(body[start + 4 : start + 8])
        headers, payload = body[start + 12 : payload_at], body[payload_at : start + total - 4]
        outer = _parsed(payload)
        nested = isinstance(outer, dict) and isinstance(outer.get("bytes"), str)

        def wrap(new: bytes, headers: bytes = headers, nested: bool = nested) -> bytes:
            new = dumps({"bytes": base64.b64encode(new).decode()}).encode() if nested else new
            prelude = struct.pack(">II", 16 + len(headers) + len(new), len(headers))
            frame = prelude + zlib.crc32(prelude).to_bytes(4) + headers + new
            return frame + zlib.crc32(frame).to_bytes(4)

        yield _Frame(
            start, start + total, base64.b64decode(outer["bytes"]) if nested else payload, wrap
        )
        start += total
    if start < len(body):
        yield _Frame(start, len(body), body[start:])


def _parsed(payload: bytes) -> Json:
    try:
        return json.loads(payload)
    except ValueError:
        return None
