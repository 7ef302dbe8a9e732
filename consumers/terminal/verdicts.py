"""Result events, a line each."""

from collections.abc import Iterable

from replay_engine.consumers.cli.common import console, one_line, print_json, short_id
from replay_engine.consumers.terminal.page import Page, Part
from replay_engine.diffing.headlines import headline
from replay_engine.results.tally import CurrentVerdict, answer
from replay_engine.schemas import codec
from replay_engine.schemas.results import Summary, Verdict, VerdictName

VERDICT_STYLES: dict[VerdictName, str] = {
    "identical": "green",
    "equivalent": "cyan",
    "diverged": "red",
    "unjudged": "yellow",
}
ANSWER_STYLES = {"safe": "bold green", "changed": "bold red", "cannot tell": "bold yellow"}


def print_verdict(page: Page, verdict: Verdict, *, reason: bool = True) -> None:
    page.line(
        (f"{verdict.verdict:<12}", VERDICT_STYLES[verdict.verdict]),
        f"{short_id(verdict.run_id)}  ",
        (one_line(verdict.name, 40), "dim"),
        f"  {one_line(verdict.reason, 300)}" if verdict.reason and reason else "",
    )


class Listing:
    """Prints what stands, under a heading wherever the replay changes."""

    def __init__(self, as_json: bool) -> None:
        self._page = None if as_json else Page(console())
        self._replay_id: str | None = None

    def print(self, results: Iterable[CurrentVerdict | Summary]) -> None:
        for result in results:
            events = [result] if isinstance(result, Summary) else result.events()
            if (page := self._page) is None:
                for event in events:
                    print_json(codec.to_record(event))
                continue
            if events[0].replay_id != self._replay_id:
                self._replay_id = events[0].replay_id
                page.line((f"Replay {one_line(self._replay_id)}", "bold"))
            if isinstance(result, Summary):
                word = answer(result).word
                page.line((f"{word:<12}", ANSWER_STYLES[word]), *counts(result))
            else:
                _print_current(page, result)


def _print_current(page: Page, current: CurrentVerdict) -> None:
    verdict = current.verdict
    print_verdict(page, verdict, reason=verdict.verdict == "unjudged" or not current.divergences)
    for divergence in current.divergences:
        text = f"{' ' * 12}{divergence.type}: {one_line(headline(divergence))}"
        page.line(text if divergence.counts else (f"{text} (does not count)", "dim"))


def counts(summary: Summary) -> list[Part]:
    """Such as `159 identical, 41 diverged`."""
    parts: list[Part] = []
    for name, style in (*VERDICT_STYLES.items(), ("skipped", "dim")):
        if runs := getattr(summary, name):
            parts += [", ", (f"{runs:,} {name}", style)]
    return parts[1:] or ["no runs"]
