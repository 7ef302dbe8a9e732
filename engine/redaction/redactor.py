"""Applies one run's redaction to each thing that a journal stores."""

import base64
import functools
import hmac
import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from replay_engine.calls import Ending, ModelInvocation, Outcome, Response
from replay_engine.jsontext import Json, dumps, pointer
from replay_engine.redaction.bodies import (
    redact_document,
    redact_fragments,
    redact_response,
    with_joined_texts,
)
from replay_engine.redaction.finder import SecretFinder
from replay_engine.settings import Settings
from replay_engine.stored import AWAITED, OPAQUE, Raised, Stored

_T = TypeVar("_T")

_EARLY = "redacted_late"
# Types that can hold a placeholder. A date or a decimal that is redacted comes back as text.
_CONTAINERS = (
    "object",
    "tuple",
    "set",
    "frozenset",
    "deque",
    "pairs",
    "ordered",
    "counter",
    "default",
    "namespace",
    "subclass",
    "exception",
    "response",
    OPAQUE,
)


def redactor_for(
    settings: Settings,
    functions: Sequence[Callable[[str], str]] = (),
    baseline: Mapping[str, Json] | None = None,
) -> "Redactor | None":
    """A redactor for one run, if anything is to be redacted. `baseline` is a run's `details`."""
    if not (settings.redact.paths or settings.redact.patterns or functions):
        return None
    key = redaction_key(settings.home)
    finder = SecretFinder(key, settings.redact, functions, (baseline or {}).get(_EARLY, {}))
    return Redactor(finder, hmac.digest(key, b"key id", "sha256")[:4].hex())


class Redactor:
    """Safe to share between threads. Redacting twice changes nothing more."""

    def __init__(self, finder: SecretFinder, key_id: str) -> None:
        self.key_id = key_id
        self._finder = finder
        self._lock = threading.RLock()

    def text(self, text: str) -> str:
        return self._whole(lambda: self._finder.text(text))

    def stored(self, stored: Stored) -> Stored:
        return self._whole(lambda: self._stored(stored))

    def model_call(self, call: ModelInvocation) -> ModelInvocation:
        if call.parsed is None:
            return call
        parsed = self._whole(lambda: redact_document(self._finder, call.parsed))
        # Always rewritten, so that a recording and its replay agree to the byte.
        return replace(
            call, parsed=parsed, request=replace(call.request, body=dumps(parsed).encode())
        )

    def outcome(self, outcome: Outcome) -> Outcome:
        return self._whole(
            lambda: replace(
                outcome,
                result=outcome.result and self._stored(outcome.result, outcome.streamed),
                response=outcome.response and self._response(outcome.response),
                error=outcome.error and self._error(outcome.error),
                state={name: self._stored(state) for name, state in outcome.state.items()},
            )
        )

    def ending(self, ending: Ending) -> Ending:
        return self._whole(
            lambda: replace(
                ending,
                output=ending.output and self._stored(ending.output, ending.streamed),
                error=ending.error and self._error(ending.error),
            )
        )

    def details(self) -> dict[str, Json]:
        """What a replay needs in order to redact the same way."""
        return {_EARLY: dict(self._finder.early)} if self._finder.early else {}

    def notes(self) -> list[str]:
        if not self._finder.early:
            return []
        return [
            "A value that a redact path hides had already been stored in free text. "
            "Add a pattern for it."
        ]

    def _whole(self, redact: Callable[[], _T]) -> _T:
        with self._lock:
            return self._finder.whole(redact)

    def _stored(self, stored: Stored, streamed: bool = False) -> Stored:
        if streamed and not stored.types and all(type(item) is str for item in stored.value):
            # Most agents skip the pieces that redaction has emptied, so none is kept.
            return Stored([*filter(None, redact_fragments(self._finder, stored.value))])
        value = self._finder.value(stored.value)
        if streamed:
            value = with_joined_texts(self._finder, stored.value, value)
        types = {AWAITED: stored.types[AWAITED]} if AWAITED in stored.types else {}

        def carry(old: Json, new: Json, old_path: str, new_path: str) -> Json:
            tag = stored.types.get(old_path)
            if tag in ("bytes", "bytearray") and old == new:
                old = new = self._encoded(old)
            if tag and (old == new or tag.startswith(_CONTAINERS)):
                types[new_path] = tag
            if isinstance(old, dict):
                for was, key in zip(old, new, strict=False):
                    new[key] = carry(
                        old[was], new[key], pointer(old_path, was), pointer(new_path, key)
                    )
            elif isinstance(old, list):
                for index, pair in enumerate(zip(old, new, strict=True)):
                    new[index] = carry(*pair, f"{old_path}/{index}", f"{new_path}/{index}")
            return new

        if stored.types:
            value = carry(stored.value, value, "", "")
        return Stored(value, types)

    def _encoded(self, data: str) -> str:
        """Redacts bytes that hold text."""
        try:
            text = base64.b64decode(data).decode()
        except ValueError:
            return data
        return base64.b64encode(self._finder.text(text).encode()).decode()

    def _error(self, error: Raised) -> Raised:
        return replace(
            error,
            message=self._finder.text(error.message),
            args=self._stored(error.args),
            attributes=self._stored(error.attributes),
        )

    def _response(self, response: Response) -> Response:
        body = redact_response(self._finder, response.body)
        if body == response.body:
            return response
        return replace(response, body=body, pieces=(len(body),) if response.pieces else ())


VARIABLE = "REPLAY_ENGINE_REDACT_KEY"

logger = logging.getLogger("replay_engine")


def redaction_key(home: str) -> bytes:
    """`$REPLAY_ENGINE_REDACT_KEY`, or else a key that is made once and kept in `home`."""
    return os.fsencode(os.environ.get(VARIABLE) or _kept_key(Path(home)))


@functools.cache
def _kept_key(home: Path) -> str:
    path, fresh = home / "redact.key", secrets.token_hex(32)
    try:
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
                draft.write(fresh)
                draft.flush()
                os.link(draft.name, path)  # whole or not at all, and the first process wins
        return path.read_text().strip()
    except OSError as error:
        logger.warning("No redaction key can be kept (%s). Set %s.", error, VARIABLE)
        return fresh
