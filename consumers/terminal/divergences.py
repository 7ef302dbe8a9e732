"""The divergences of one run, for `diff` and for a failing test."""

from collections.abc import Iterator

from replay_engine.consumers.terminal.printer import Printer
from replay_engine.consumers.text import counted, one_line
from replay_engine.diffing.headlines import headline
from replay_engine.diffing.verdicts import Result
from replay_engine.schemas.results import Divergence

_VERDICT_STYLES = {"identical": "green", "equivalent": "green", "diverged": "red"}
_LINE_STYLES = {"-": "red", "+": "green"}
_INDENT = " " * 4


def print_result(printer: Printer, result: Result, *, most: int | None = None) -> None:
    """The verdict, then up to `most` divergences, those that count first."""
    style = _VERDICT_STYLES.get(result.verdict, "yellow")
    reason = f": {one_line(result.reason, 600)}" if result.reason else ""
    printer.line((result.verdict, f"bold {style}"), reason)
    ranked = sorted(result.divergences, key=lambda divergence: not divergence.counts)
    for divergence in ranked[:most]:
        printer.gap()
        _print_divergence(printer, divergence, None if most is None else 2 * most)
    remarks = list(_remarks(result, len(ranked[most:]) if most else 0))
    if remarks:
        printer.gap()
    for remark in remarks:
        printer.row([], remark, lines=4)


def _print_divergence(printer: Printer, divergence: Divergence, most_lines: int | None) -> None:
    aside = "" if divergence.counts else ", does not count"
    title = headline(divergence, values=False, step=False)
    where = f"step {divergence.step}  " if divergence.step else ""
    printer.row([(where, "bold")], title, (f"  [{divergence.type}{aside}]", "dim"))
    detail = (divergence.detail or "").splitlines()
    changed_lines = divergence.type.endswith("_changed") and any(
        line[:1] in _LINE_STYLES for line in detail
    )
    if not changed_lines:
        if divergence.recorded is not None:
            printer.row([_INDENT, ("recorded   ", "red")], divergence.recorded, lines=3)
        if divergence.candidate is not None:
            printer.row([_INDENT, ("candidate  ", "green")], divergence.candidate, lines=3)
    for line in detail[:most_lines]:
        printer.row([_INDENT], (line, _LINE_STYLES.get(line[:1], "dim")), lines=6)
    if most_lines and len(detail) > most_lines:
        printer.row([_INDENT], (f"and {counted(len(detail) - most_lines, 'more line')}", "dim"))


def _remarks(result: Result, left_out: int) -> Iterator[str]:
    if left_out:
        yield f"And {counted(left_out, 'more divergence')}."
    if unchecked := result.event.unchecked_texts:
        yield f"No judge read {counted(unchecked, 'reworded text')}, whose meaning may differ."
    if result.event.confounded:
        yield "The model's revision changed too, unasked."
    yield from result.event.notes
