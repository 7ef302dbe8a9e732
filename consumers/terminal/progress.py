"""Shows a replay while it runs: as JSON Lines, as a progress bar, or a line for each verdict."""

import sys

from rich import progress

from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.terminal import output
from replay_engine.consumers.terminal.printer import Printer
from replay_engine.consumers.terminal.report import TerminalReport
from replay_engine.consumers.terminal.verdicts import VERDICT_STYLES, print_verdict
from replay_engine.consumers.text import safe
from replay_engine.options import ReplayPlan
from replay_engine.plural import counted
from replay_engine.results.tally import CurrentVerdict, Tally
from replay_engine.schemas.results import Summary


class ReplayDisplay:
    """The terminal's `ReplayObserver`. Close it, which clears the bar, before `print_summary`."""

    def __init__(self, command: ReplayCommand, *, log_kept: bool) -> None:
        self._command = command
        self._log_kept = log_kept
        self._plan = ReplayPlan(replay_id="")
        self._tally = Tally()
        self._bar: progress.Progress | None = None

    def started(self, plan: ReplayPlan, tally: Tally) -> None:
        command, self._plan, self._tally = self._command, plan, tally
        if judged := len(tally.rows) - tally.counts["unjudged"]:
            self.remark(f"Resuming {plan.replay_id}: {counted(judged, 'run')} judged.")
        json_on_screen = command.as_json and sys.stdout.isatty()
        if command.continuous:
            self.remark(f"Following {plan.topic!r} as replay {plan.replay_id}. Ctrl-C stops.")
        elif sys.stderr.isatty() and not command.interactive and not json_on_screen:
            self._bar = _start_bar(judged, plan.planned or command.selection.limit)

    def judged(self, current: CurrentVerdict) -> None:
        if self._command.as_json:
            output.print_events(*current.events())
        elif self._command.continuous:
            print_verdict(Printer(output.console()), current.verdict)
        if self._bar:
            trouble = (
                f"[{style}]{runs:,} {verdict}[/]"
                for verdict, style in VERDICT_STYLES.items()
                if verdict in ("diverged", "unjudged") and (runs := self._tally.counts[verdict])
            )
            self._bar.update(self._bar.task_ids[0], advance=1, description="  ".join(trouble))

    def remark(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(safe(text), soft_wrap=True)
        else:
            output.warn(text)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def print_summary(self, summary: Summary) -> None:
        if self._command.as_json:
            output.print_events(summary)
        elif summary.runs:
            settings = self._command.settings
            TerminalReport(self._plan, self._tally, settings, log_kept=self._log_kept).print(
                summary
            )
        else:
            output.warn("Cannot tell: no run was judged.")


def _start_bar(done: int, total: int | None) -> progress.Progress:
    bar = progress.Progress(
        progress.TextColumn("Replaying"),
        progress.BarColumn(bar_width=30),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn() if total is None else progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        console=output.console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=total, completed=done)
    bar.start()
    return bar
