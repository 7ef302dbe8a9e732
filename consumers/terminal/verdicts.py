"""Results in a terminal: a line for each verdict, or one run's divergences in full."""

from collections.abc import Iterable, Iterator

from replay_engine.consumers.terminal.output import console, print_events
from replay_engine.consumers.terminal.printer import Printer, Styled
from replay_engine.consumers.text import answer_word, check_counts, one_line, score_change, short_id
from replay_engine.diffing.extras import check_summaries_of, checks_of
from replay_engine.diffing.headlines import headline
from replay_engine.diffing.verdicts import Result
from replay_engine.plural import counted
from replay_engine.results.answers import answer
from replay_engine.results.tally import CurrentVerdict
from replay_engine.schemas.checks import CheckResult
from replay_engine.schemas.results import Divergence, Summary, Verdict, VerdictName

VERDICT_STYLES: dict[VerdictName, str] = {
    "identical": "green",
    "equivalent": "cyan",
    "diverged": "red",
    "unjudged": "yellow",
}
ANSWER_STYLES = {"safe": "bold green", "changed": "bold red", "cannot tell": "bold yellow"}

CHECK_STYLES = {
    **dict.fromkeys(("better", "fixed"), "green"),
    **dict.fromkeys(("worse", "broken"), "red"),
    "same": "cyan",
    "unknown": "yellow",
}


def print_verdict(printer: Printer, verdict: Verdict, *, reason: bool = True) -> None:
    printer.line(
        (f"{verdict.verdict:<12}", VERDICT_STYLES[verdict.verdict]),
        f"{short_id(verdict.run_id)}  ",
        (one_line(verdict.name, 40), "dim"),
        f"  {one_line(verdict.reason, 300)}" if verdict.reason and reason else "",
    )


class ResultPrinter:
    """Prints verdicts and summaries, under a heading wherever the replay changes."""

    def __init__(self, as_json: bool) -> None:
        self._printer = None if as_json else Printer(console())
        self._replay_id: str | None = None

    def print(self, results: Iterable[CurrentVerdict | Summary]) -> None:
        for result in results:
            events = [result] if isinstance(result, Summary) else result.events()
            if (printer := self._printer) is None:
                print_events(*events)
                continue
            if events[0].replay_id != self._replay_id:
                self._replay_id = events[0].replay_id
                printer.line((f"Replay {one_line(self._replay_id)}", "bold"))
            if isinstance(result, Summary):
                for check in check_summaries_of(result):
                    state = (f"{answer_word(check.answer):<12}", CHECK_STYLES[check.answer])
                    printer.line(state, f"{one_line(check.check)}: {check_counts(check)}")
                word = answer(result).word
                printer.line((f"{word:<12}", ANSWER_STYLES[word]), *counts(result))
            else:
                _print_current(printer, result)


def _print_current(printer: Printer, current: CurrentVerdict) -> None:
    verdict = current.verdict
    print_verdict(printer, verdict, reason=verdict.verdict == "unjudged" or not current.divergences)
    for divergence in current.divergences:
        text = f"{' ' * 12}{divergence.type}: {one_line(headline(divergence))}"
        printer.line(text if divergence.counts else (f"{text} (does not count)", "dim"))
    for check in checks_of(verdict):
        if check.outcome != "same":
            printer.line(" " * 12, *_check_parts(check))


def _check_parts(check: CheckResult) -> list[Styled]:
    labels = ["simulated"] * check.simulated + ["model-judged"] * check.model_judged
    return [
        (check.outcome, CHECK_STYLES[check.outcome]),
        f" {one_line(check.check)}: {one_line(score_change(check), 700)}",
        (f"  [{', '.join(labels)}]" if labels else "", "magenta"),
    ]


def counts(summary: Summary) -> list[Styled]:
    """Such as `159 identical, 41 diverged`."""
    parts: list[Styled] = []
    for name, style in (*VERDICT_STYLES.items(), ("skipped", "dim")):
        if runs := getattr(summary, name):
            parts += [", ", (f"{runs:,} {name}", style)]
    return parts[1:] or ["no runs"]


_VERDICT_STYLES = {"identical": "green", "equivalent": "green", "diverged": "red"}
_LINE_STYLES = {"-": "red", "+": "green"}
_INDENT = " " * 4


def print_result(printer: Printer, result: Result, *, most: int | None = None) -> None:
    """Prints the checks, the verdict and up to `most` divergences, those that count first."""
    for check in result.checks:
        printer.line(*_check_parts(check))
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
    yield from (f"Not tested: {text}" for text in result.untested)
    yield from result.event.notes
