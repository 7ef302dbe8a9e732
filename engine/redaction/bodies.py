"""Redacts models' requests and responses, so that their SDKs can still parse them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from replay_engine.jsontext import Json, dumps
from replay_engine.providers.frames import encode_frame, framing_of, split_frames
from replay_engine.providers.tolerant_json import KeyPath, at, parse
from replay_engine.redaction.finder import SecretFinder, apply_replacements

# Never redacted: the protocol's own fields, and signed or encoded blobs.
_STRUCTURE = re.compile(
    r"role|type|object|model(Version)?|name|status|format|(\w+_)?id|\w+Id|\w*(_r|R)eason"
    r"|\w*[sS]ignature|encrypted_\w+|redactedContent|data|bytes|embedding|\w+(_t|T)ype"
)
# Where a tool's arguments or result appear as JSON rather than as text.
_TOOL_DATA = ("input", "args", "json", "arguments", "variables", "promptVariables")
# What a request says of the user to the provider.
_USER_DATA = re.compile(r"(request)?[mM]etadata|labels|user|safety_identifier")
# Gemini gives a tool's result under `response` in these.
_RESULTS = ("functionResponse", "function_response")
# The fields that a stream sends a few characters at a time.
_FRAGMENTS = re.compile(
    r"content|text|arguments|partial_json|delta|input|thinking|reasoning\w*|refusal|response"
)
_POSITIONS = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex")


def redact_document(finder: SecretFinder, node: Json, key: str = "") -> Json:
    """Redacts a body's JSON. Paths apply only to the user's data, not to a function's `name`."""
    if _USER_DATA.fullmatch(key) and not (isinstance(node, dict) and "usage" in node):
        return finder.value(node, (key,))
    if isinstance(node, dict):
        if key in _TOOL_DATA:
            return finder.value(node)
        aliases = {"response": "json"} if key in _RESULTS else {}
        return {k: redact_document(finder, item, aliases.get(k) or k) for k, item in node.items()}
    if isinstance(node, list):
        return [redact_document(finder, item, "" if key in _TOOL_DATA else key) for item in node]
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
        pieces.append(apply_replacements(fragment, inside))
        start = end
    return pieces


def redact_response(finder: SecretFinder, body: bytes) -> bytes:
    """Redacts a plain or streamed response. A frame that holds no secret keeps its bytes."""
    framing = framing_of(body)
    frames = split_frames(body, framing)
    documents = [parse(payload) for *_, payload in frames]
    redacted = [redact_document(finder, document) for document in documents]
    if len(frames) > 1 or any(isinstance(document, list) for document in documents):
        redacted = with_joined_texts(finder, documents, redacted)
    parts: list[bytes] = []
    done = 0
    for frame, document, hidden in zip(frames, documents, redacted, strict=True):
        start, end, _, payload = frame
        if document is None:  # an error as plain text, or an event that was cut off
            new = _redact_bytes(finder, payload)
        else:
            new = payload if hidden == document else dumps(hidden).encode()
        if new != payload:
            parts += (body[done:start], encode_frame(body, framing, frame, new))
            done = end
    body = b"".join([*parts, body[done:]])
    is_page = framing == "sse" and not any(isinstance(document, dict) for document in documents)
    return _redact_bytes(finder, body) if is_page else body


def _redact_bytes(finder: SecretFinder, text: bytes) -> bytes:
    return finder.text(text.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def with_joined_texts(finder: SecretFinder, events: list[Json], redacted: list[Json]) -> list[Json]:
    """Redacts the texts that span several events, in `redacted`, where each was done alone."""
    for fragments in _streamed_texts(events):
        texts = redact_fragments(finder, [*fragments.values()])
        for path, text in zip(fragments, texts, strict=True):
            # The path is gone if one of its keys was itself a secret.
            if isinstance(owner := at(redacted, *path[:-1]), dict):
                owner[path[-1]] = text
    return redacted


def _streamed_texts(events: list[Json]) -> list[dict[KeyPath, str]]:
    """The fragments, by their paths, of each text that comes in more than one."""
    texts: dict[tuple[object, ...], dict[KeyPath, str]] = defaultdict(dict)

    def collect(node: Json, path: KeyPath, stream: tuple[object, ...]) -> None:
        if isinstance(node, list):
            for index, item in enumerate(node):
                collect(item, (*path, index), stream)
        elif isinstance(node, dict):
            # An event's type tells streams apart. A tool call's is only in its first fragment.
            names = _POSITIONS if stream else (*_POSITIONS, "type")
            position = tuple(str(node[name]) for name in names if name in node)
            for key, item in node.items():
                below = (*stream, position, key)
                if isinstance(item, str) and _FRAGMENTS.fullmatch(key):
                    texts[below][*path, key] = item
                elif key not in _TOOL_DATA:
                    collect(item, (*path, key), below)

    collect(events, (), ())
    return [fragments for fragments in texts.values() if len(fragments) > 1]
