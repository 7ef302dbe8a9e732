"""Result events, a line each."""

from collections.abc import Iterable

from replay_engine.consumers.terminal.output import console, print_events
from replay_engine.consumers.terminal.printer import Printer, Styled
from replay_engine.consumers.text import one_line, short_id
from replay_engine.diffing.headlines import headline
from replay_engine.results.answers import answer
from replay_engine.results.tally import CurrentVerdict
from replay_engine.schemas.results import Summary, Verdict, VerdictName

VERDICT_STYLES: dict[VerdictName, str] = {
    "identical": "green",
    "equivalent": "cyan",
    "diverged": "red",
    "unjudged": "yellow",
}
ANSWER_STYLES = {"safe": "bold green", "changed": "bold red", "cannot tell": "bold yellow"}


def print_verdict(printer: Printer, verdict: Verdict, *, reason: bool = True) -> None:
    printer.line(
        (f"{verdict.verdict:<12}", VERDICT_STYLES[verdict.verdict]),
        f"{short_id(verdict.run_id)}  ",
        (one_line(verdict.name, 40), "dim"),
        f"  {one_line(verdict.reason, 300)}" if verdict.reason and reason else "",
    )


class ResultPrinter:
    """Prints what stands, under a heading wherever the replay changes."""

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


def counts(summary: Summary) -> list[Styled]:
    """Such as `159 identical, 41 diverged`."""
    parts: list[Styled] = []
    for name, style in (*VERDICT_STYLES.items(), ("skipped", "dim")):
        if runs := getattr(summary, name):
            parts += [", ", (f"{runs:,} {name}", style)]
    return parts[1:] or ["no runs"]
