"""Runs as a table that is printed while they are still being read."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import click
from rich.cells import cell_len, set_cell_size

from replay_engine.consumers.terminal import STATUS_STYLES
from replay_engine.consumers.text import duration, local_time, one_line, readable, short_id
from replay_engine.jsontext import Json
from replay_engine.runs.run import Run
from replay_engine.runs.search import decoded
from replay_engine.store.reader import RunEntry

_HEADINGS = ("RUN", "STARTED", "AGENT", "STATUS", "STEPS", "TOOK", "TAGS", "INPUT")
_RIGHT = ("STEPS", "TOOK")
_MEASURED_ROWS = 50
_NARROWEST = 12


def table(runs: Iterable[Run], width: int, *, whole_ids: bool) -> Iterator[str]:
    """The heading, then a line for each run. The first rows decide how wide the columns are."""
    rows = (_cells(run, whole_ids) for run in runs)
    first = list(islice(rows, _MEASURED_ROWS))
    if not first:
        return
    widths = _widths(first, width, more=len(first) == _MEASURED_ROWS)
    yield click.style(_line(dict(zip(_HEADINGS, _HEADINGS, strict=True)), widths), bold=True)
    for row in chain(first, rows):
        yield _line(row, widths)


def _cells(run: Run, whole_ids: bool) -> dict[str, str]:
    entry = RunEntry.of(run)
    given = decoded(lambda: run.input)
    values = given.values() if isinstance(given, dict) else [given or ""]
    cells = (
        one_line(run.id) if whole_ids else short_id(run.id),
        local_time(run.started_us),
        one_line(run.name, 24),
        run.status,
        str(entry.step_count),
        "" if entry.duration_us is None else duration(entry.duration_us),
        one_line(" ".join(f"{key}={value}" for key, value in run.tags.items())),
        one_line(", ".join(map(_input_preview, values))),
    )
    return dict(zip(_HEADINGS, cells, strict=True))


def _input_preview(value: Json) -> str:
    """The latest message if the value is a chat, and otherwise the whole value."""
    match value:
        case [*_, {"content": str(text)}] | {"messages": [*_, {"content": str(text)}]}:
            return text
    return readable(value)


def _widths(rows: list[dict[str, str]], room: int, *, more: bool) -> dict[str, int]:
    """Fits the columns into `room`, dropping some if need be. `more` says that rows follow."""
    widths = {name: max(len(name), *(cell_len(row[name]) for row in rows)) for name in _HEADINGS}
    if more:
        widths["STATUS"] = len("incomplete")
        widths["TOOK"] = len("999 ms")
        widths["TAGS"] = max(widths["TAGS"], _NARROWEST)
    elif not any(row["TAGS"] for row in rows):
        del widths["TAGS"]
    tags, preview = widths.pop("TAGS", 0), widths.pop("INPUT")
    left = room - sum(width + 2 for width in widths.values())
    if left < min(tags + preview + 2, 3 * _NARROWEST) or not any(row["TOOK"] for row in rows):
        left += widths.pop("TOOK") + 2
    if tags:
        share = max(left // 2, left - preview - 2) if left > 2 * _NARROWEST + 2 else left
        widths["TAGS"] = min(tags, max(share, len("TAGS")))
        left -= widths["TAGS"] + 2
    if left >= min(preview, _NARROWEST):
        widths["INPUT"] = left
    return widths


def _line(row: dict[str, str], widths: dict[str, int]) -> str:
    cells = []
    for name, width in widths.items():
        text = row[name]
        if name in ("TAGS", "INPUT") and cell_len(text) > width:
            text = set_cell_size(text, width - 1) + "…"
        padding = " " * (width - cell_len(text))
        if name == "STATUS" and text in STATUS_STYLES:
            text = click.style(text, fg=STATUS_STYLES[text])
        cells.append(padding + text if name in _RIGHT else text + padding)
    return "  ".join(cells).rstrip()
