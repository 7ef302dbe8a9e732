"""Imports files into a topic. Each run is added once, and a broken record costs only itself."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from replay_engine.errors import InputError
from replay_engine.importing import drafts
from replay_engine.importing.chat.messages import is_message
from replay_engine.importing.drafts import Draft
from replay_engine.importing.fields import FormatError
from replay_engine.importing.formats import read_record
from replay_engine.importing.records import Broken, JsonRecord, Place, read_records
from replay_engine.importing.spans import Span, SpanBuffer
from replay_engine.importing.topic import TopicWriter
from replay_engine.importing.traces import read_trace
from replay_engine.jsontext import Json
from replay_engine.log import is_kafka
from replay_engine.log.protocol import Log
from replay_engine.redaction import redact_run, redactor_for
from replay_engine.settings import Settings
from replay_engine.store import suite
from replay_engine.textfiles import InputFile, open_input

# What a reader may raise on data of a shape that it did not expect.
_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


@dataclass(frozen=True, slots=True)
class Imported:
    """A run that was added, or that the log already held."""

    place: Place
    run_id: str
    name: str
    format: str
    is_new: bool
    model_steps: int
    tool_steps: int
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Skipped:
    """A trace with no model or tool call in it."""

    place: Place


ImportResult: TypeAlias = Imported | Skipped | Broken


@dataclass(frozen=True, slots=True)
class Labels:
    """What the user adds to foreign runs. Runs from a suite keep their own name and tags."""

    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)


def import_files(
    paths: Iterable[str | Path],
    log: Log,
    settings: Settings,
    labels: Labels | None = None,
    on_read: Callable[[int], None] = lambda _: None,
) -> Iterator[ImportResult]:
    """Yields the result for each run or broken record. `on_read` gets each count of bytes read.

    Bad input never raises, but the log may. Nothing is sure to be stored until the iterator is
    exhausted.
    """
    with closing(SpanBuffer()) as spans:
        importer = _Importer(log, settings, labels or Labels(), spans)
        for path in paths:
            try:
                with open_input(path) as source:
                    yield from importer.read(source, on_read)
            except InputError as error:
                yield Broken(Place(str(path)), str(error))
        yield from importer.finish()


class _Importer:
    def __init__(self, log: Log, settings: Settings, labels: Labels, spans: SpanBuffer) -> None:
        self._settings = settings
        self._labels = labels
        self._spans = spans
        self._writer = TopicWriter(log, settings.topic, indexed=not is_kafka(settings.log))

    def read(self, source: InputFile, on_read: Callable[[int], None]) -> Iterator[ImportResult]:
        if source.head.startswith(suite.MAGIC):
            yield from self._suite(source)
            on_read(source.position)
            return
        reported = 0
        is_empty = True
        for record in _join_lone_messages(read_records(source, is_message)):
            is_empty = False
            if isinstance(record, Broken):
                yield record
            else:
                yield from _catch_errors(record.place, self._record(record))
            on_read(source.position - reported)
            reported = source.position
        if is_empty:
            yield Broken(Place(source.name), f"{source.name} holds no records.")

    def finish(self) -> Iterator[ImportResult]:
        for place, spans in self._spans.traces():
            yield from _catch_errors(place, self._trace(place, spans))
        self._writer.flush()

    def _record(self, record: JsonRecord) -> Iterator[ImportResult]:
        for part in read_record(record.value):
            if isinstance(part, Span):
                self._spans.add(part, record.place)
            elif isinstance(part, Draft):
                yield self._draft(record.place, part)
            else:
                yield Broken.at(record.place, str(part))

    def _trace(self, place: Place, spans: list[Span]) -> Iterator[ImportResult]:
        draft = read_trace(spans)
        yield self._draft(place, draft) if draft else Skipped(place)

    def _draft(self, place: Place, draft: Draft) -> Imported:
        labels = self._labels
        draft = replace(draft, name=labels.name or draft.name, tags={**draft.tags, **labels.tags})
        run_id = drafts.run_id(draft)
        is_new = not self._writer.is_complete(run_id)
        if is_new:
            self._writer.add(drafts.write_events(draft, run_id, redactor_for(self._settings)))
        kinds = [step.kind for step in draft.steps]
        notes = (*drafts.all_notes(draft), *([draft.unfinished] if draft.unfinished else []))
        counts = kinds.count("model"), kinds.count("tool")
        return Imported(place, run_id, draft.name, draft.origin, is_new, *counts, notes)

    def _suite(self, source: InputFile) -> Iterator[ImportResult]:
        place = Place(source.name)
        with tempfile.TemporaryFile() as copy:
            copy.writelines(source.blocks())
            copy.seek(0)
            for run in suite.read_suite(copy, name=source.name):
                try:
                    redactor = redactor_for(self._settings)
                    is_new = self._writer.add(redact_run(run, redactor) if redactor else run.events)
                except FormatError as error:
                    yield Broken.at(place, str(error))
                    continue
                kinds = [step.kind for step in run.steps]
                counts = kinds.count("model"), kinds.count("tool")
                yield Imported(place, run.id, run.name, "suite", is_new, *counts, ())


def _catch_errors(place: Place, reports: Iterator[ImportResult]) -> Iterator[ImportResult]:
    try:
        yield from reports
    except FormatError as error:
        yield Broken.at(place, str(error))
    except (*_SHAPE_ERRORS, RecursionError) as error:
        yield Broken.at(place, f"a field has an unexpected shape ({type(error).__name__})")


def _join_lone_messages(records: Iterator[JsonRecord | Broken]) -> Iterator[JsonRecord | Broken]:
    """Makes one transcript of a file with one message a line. Passes other records through."""
    messages: list[JsonRecord] = []
    others = False
    for record in records:
        if isinstance(record, JsonRecord) and _is_lone_message(record.value):
            messages.append(record)
        else:
            others = True
            yield record
    if messages and others:
        reason = "it is a lone message among other records. Put a chat's messages in one list"
        yield from (Broken.at(message.place, reason) for message in messages)
    elif messages:
        yield JsonRecord(messages[0].place, [message.value for message in messages])


def _is_lone_message(value: Json) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value
