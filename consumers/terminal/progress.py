"""Shows a replay while it runs: as JSON Lines, as a progress bar, or a line for each verdict."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from replay_engine.consumers.cli import common
from replay_engine.consumers.runner.command import ReplayCommand
from replay_engine.consumers.runner.watcher import Watcher
from replay_engine.log.protocol import BadRecord
from replay_engine.options import ReplayPlan
from replay_engine.results.tally import CurrentVerdict, Tally
from replay_engine.schemas import codec
from replay_engine.schemas.results import Summary


class View(Watcher):
    def __init__(self, orders: ReplayCommand, kept: bool, following: bool) -> None:
        self._orders = orders
        self._kept = kept
        self._following = following
        self._replay: tuple[ReplayPlan, Tally] | None = None
        self._bar: ProgressBar | None = None

    def began(self, plan: ReplayPlan, tally: Tally) -> None:
        orders = self._orders
        self._replay = plan, tally
        if settled := len(tally.rows) - tally.counts["unjudged"]:
            self.remark(f"Resuming {plan.replay_id}: {common.counted(settled, 'run')} judged.")
        json_on_screen = orders.as_json and sys.stdout.isatty()
        if self._following:
            self.remark(f"Following {plan.topic!r} as replay {plan.replay_id}. Ctrl-C stops.")
        elif sys.stderr.isatty() and not orders.interactive and not json_on_screen:
            self._bar = ProgressBar(tally, plan.planned or orders.selection.limit)

    def judged(self, current: CurrentVerdict) -> None:
        if self._orders.as_json:
            for event in current.events():
                common.print_json(codec.to_record(event))
        elif self._following:
            from replay_engine.consumers.terminal.page import Page
            from replay_engine.consumers.terminal.verdicts import print_verdict

            print_verdict(Page(common.console()), current.verdict)
        if self._bar:
            self._bar.update()

    def unreadable(self, record: BadRecord) -> None:
        self.remark(f"Skipped a record that cannot be read: {record}")

    def remark(self, text: str) -> None:
        if self._bar:
            self._bar.say(common.safe(text))
        else:
            common.warn(text)

    def ended(self, summary: Summary) -> None:
        if self._orders.as_json:
            common.print_json(codec.to_record(summary))
        elif self._replay and summary.runs:
            from replay_engine.consumers.terminal.report import Report

            Report(*self._replay, self._orders.settings, kept=self._kept).print(summary)
        else:
            common.warn("Cannot tell: no run was judged.")

    def close(self) -> None:
        if self._bar:
            self._bar.close()
            self._bar = None


@contextmanager
def watching(
    orders: ReplayCommand, *, kept: bool = True, following: bool = False
) -> Iterator[View]:
    """`kept` says whether the log outlives the command. Call `ended` after the block."""
    with closing(View(orders, kept, following)) as view:
        yield view


class ProgressBar:
    def __init__(self, tally: Tally, total: int | None) -> None:
        self._tally = tally
        self._done = len(tally.rows) - tally.counts["unjudged"]
        self._progress = Progress(
            TextColumn("Replaying"),
            BarColumn(bar_width=30),
            MofNCompleteColumn(),
            TimeElapsedColumn() if total is None else TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=common.console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._progress.add_task("", total=total, completed=self._done)
        self._progress.start()

    def update(self) -> None:
        self._done += 1
        counts = self._tally.counts
        trouble = [f"[red]{counts['diverged']:,} diverged[/]"] if counts["diverged"] else []
        trouble += [f"[yellow]{counts['unjudged']:,} unjudged[/]"] if counts["unjudged"] else []
        self._progress.update(self._task, completed=self._done, description="  ".join(trouble))

    def say(self, text: str) -> None:
        self._progress.console.print(text, soft_wrap=True)

    def close(self) -> None:
        self._progress.stop()
