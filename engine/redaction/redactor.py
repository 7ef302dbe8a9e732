"""Redacts a run's events. Recording, replaying, tagging and importing all come through here."""

import base64
import functools
import hmac
import json
import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from replay_engine.calls import ModelInvocation, Outcome, Response
from replay_engine.jsontext import Json, dumps, pointer, with_texts
from replay_engine.redaction.bodies import (
    redact_document,
    redact_fragments,
    redact_response,
    with_joined_texts,
)
from replay_engine.redaction.finder import SecretFinder
from replay_engine.runs.details import ActedOn, RunDetails
from replay_engine.schemas.trace import RunEnded, RunStarted, TraceEvent
from replay_engine.settings import Settings
from replay_engine.stored import AWAITED, OPAQUE, Raised, Stored, dump_state, parse_state

_T = TypeVar("_T")
_E = TypeVar("_E", bound=TraceEvent)

_KEY_VARIABLE = "REPLAY_ENGINE_REDACT_KEY"
_LATE_NOTE = (
    "A value that a redact path hides had already been stored in free text. Add a pattern for it."
)
# Types that can hold a placeholder. A date or a decimal that is redacted comes back as text.
_CONTAINERS = (
    *("object", "tuple", "set", "frozenset", "deque", "pairs", "ordered", "counter", "default"),
    *("namespace", "subclass", "exception", "response", OPAQUE),
)


def redactor_for(
    settings: Settings,
    functions: Sequence[Callable[[str], str]] = (),
    baseline: RunDetails | None = None,
) -> "Redactor | None":
    """A redactor for one run, or `None` if nothing is to be redacted.

    A replay passes its baseline's details, so that it starts hiding each value at the same point.
    """
    if not (settings.redact.paths or settings.redact.patterns or functions):
        return None
    key = os.fsencode(os.environ.get(_KEY_VARIABLE) or _key_in(Path(settings.home)))
    late = baseline.redacted_late if baseline else {}
    finder = SecretFinder(key, settings.redact, functions, late)
    return Redactor(finder, hmac.digest(key, b"key id", "sha256")[:4].hex())


class Redactor:
    """Replaces the secrets of one run with placeholders. Give it the events in their order.

    It is safe to share between threads, and redacting twice changes nothing more. It raises
    whatever the user's redact function raises.
    """

    def __init__(self, finder: SecretFinder, key_id: str) -> None:
        self._finder = finder
        self._key_id = key_id
        self._lock = threading.RLock()

    def event(self, event: _E, *, streamed: bool = False) -> _E:
        """The event without its secrets. `streamed` says that its payload is a generator's items.

        A model's request is not redacted here, as an event holds only a delta. See `model_call`.
        """
        given = vars(event)
        changes = self._outcome_fields(given, streamed)
        if given.get("tags"):
            changes["tags"] = self.stored(Stored(given["tags"])).value
        if given.get("parameters"):
            changes["parameters"] = dumps(self._document(json.loads(given["parameters"])))
        if given.get("details") and event.kind != "response":
            details = RunDetails.parse(given["details"])
            if (hidden := self._details(details)) != details:
                changes["details"] = hidden.dumps()
        if given.get("notes"):
            changes["notes"] = tuple(map(self.text, given["notes"]))
        return cast(_E, event.model_copy(update=changes))

    def annotated(self, event: _E) -> _E:
        """Adds to a run's first or last event what a replay needs in order to redact alike."""
        if isinstance(event, RunStarted):
            details = RunDetails.parse(event.details)
            key = {"redaction_key": details.redaction_key or self._key_id}
            changes: dict[str, Any] = {"details": details.model_copy(update=key).dumps()}
        elif isinstance(event, RunEnded) and self._finder.found_late:
            details = RunDetails.parse(event.details)
            late = details.redacted_late | self._finder.found_late
            details = details.model_copy(update={"redacted_late": late})
            changes = {"details": details.dumps(), "notes": (*event.notes, _LATE_NOTE)}
        else:
            return event
        return cast(_E, event.model_copy(update=changes))

    def model_call(self, call: ModelInvocation) -> ModelInvocation:
        """The call with the secrets in its request replaced."""
        if call.parsed is None:
            return call
        parsed = self._document(call.parsed)
        # Always serialised again, so that a recording and its replay agree to the byte.
        request = replace(call.request, body=dumps(parsed).encode())
        return replace(call, parsed=parsed, request=request)

    def text(self, text: str) -> str:
        return self._atomically(lambda: self._finder.text(text))

    def stored(self, stored: Stored, *, streamed: bool = False) -> Stored:
        return self._atomically(lambda: self._stored(stored, streamed))

    def outcome(self, outcome: Outcome) -> Outcome:
        return self._atomically(
            lambda: replace(
                outcome,
                result=outcome.result and self._stored(outcome.result, outcome.streamed),
                response=outcome.response and self._response(outcome.response),
                error=outcome.error and self._error(outcome.error),
                state={name: self._stored(state) for name, state in outcome.state.items()},
            )
        )

    def _atomically(self, redact: Callable[[], _T]) -> _T:
        with self._lock:
            return self._finder.redact_event(redact)

    def _document(self, document: Json) -> Json:
        return self._atomically(lambda: redact_document(self._finder, document))

    def _outcome_fields(self, given: Mapping[str, Any], streamed: bool) -> dict[str, Any]:
        """Redacts an event's value, response, error and state at once: one may quote another."""
        payload, status = given.get("payload"), given.get("http_status")
        before = Outcome(
            result=None if payload is None else Stored.parse(payload, given["types"]),
            response=None if status is None else Response(status, given["body"] or b""),
            error=Raised.parse(given.get("error_type"), given.get("error")),
            state=parse_state(given.get("state")),
            streamed=streamed,
        )
        after = self.outcome(before)
        changes: dict[str, Any] = {}
        if after.result and after.result != before.result:
            changes.update(payload=dumps(after.result.value), types=dict(after.result.types))
        if after.response and after.response != before.response:
            changes["body"] = after.response.body
            if given.get("pieces"):
                changes["pieces"] = (len(after.response.body),)
        if after.error and after.error != before.error:
            changes["error"] = after.error.dumps()
        if after.state != before.state:
            changes["state"] = dump_state(after.state)
        return changes

    def _details(self, details: RunDetails) -> RunDetails:
        """Redacts the parts that can hold the user's text.

        Paths do not apply, because a path such as `card` would break the schema of a listed tool.
        """

        def hide(value: Json) -> Json:
            return with_texts(value, self.text)

        changes = hide(details.model_extra or {})
        changes["issued"] = tuple(map(self.text, details.issued))
        changes["endpoints"] = hide(details.endpoints)
        changes["ambient"] = tuple(
            replace(entry, what=hide(entry.what), answers=hide(entry.answers))
            for entry in details.ambient
        )
        # A large one is a public file, which a replay needs to the byte.
        changes["fetched"] = {
            key: one if one.held_by else replace(one, result=hide(one.result))
            for key, one in details.fetched.items()
        }
        changes["untested"] = tuple(replace(one, text=hide(one.text)) for one in details.untested)
        # These hold the agent's own data, to which paths do apply.
        changes["saved"] = details.saved and self._finder.value(details.saved)
        changes["acted_on"] = details.acted_on and {
            step: entry if isinstance(entry, int) else self._acted_on(entry)
            for step, entry in details.acted_on.items()
        }
        if plan := details.plan:
            typed_in = hide({"system_prompt": plan.options.system_prompt, "set": plan.options.set})
            options = plan.options.model_copy(update=typed_in)
            changes["plan"] = plan.model_copy(update={"options": options})
        return details.model_copy(update=changes)

    def _acted_on(self, entry: ActedOn) -> ActedOn:
        pointers = {
            name: tuple(map(self.text, getattr(entry, name))) for name in ("unknown", "lost")
        }
        return entry.model_copy(update={"values": self._finder.value(entry.values), **pointers})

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
                old = new = self._base64_text(old)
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

    def _base64_text(self, data: str) -> str:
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
        return replace(response, body=redact_response(self._finder, response.body))


@functools.cache
def _key_in(home: Path) -> str:
    """The key that is kept in this folder, created on first use.

    Placeholders are keyed, because otherwise a short secret could be found by trying all values.
    """
    path, fresh = home / "redact.key", secrets.token_hex(32)
    try:
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
                draft.write(fresh)
                draft.flush()
                os.link(draft.name, path)  # atomic, and the first process wins
        return path.read_text().strip()
    except OSError as error:
        logging.getLogger("replay_engine").warning(
            "No redaction key can be kept (%s). Set %s.", error, _KEY_VARIABLE
        )
        return fresh
