"""The replay that a report is about."""

from dataclasses import dataclass
from functools import cached_property

from replay_engine.consumers.command_lines import reproduce_command
from replay_engine.log.protocol import Log
from replay_engine.options import ReplayPlan
from replay_engine.results.index import ReplayIndex, read_current_verdict, read_index
from replay_engine.results.tally import CurrentVerdict
from replay_engine.settings import Settings
from replay_engine.store.records import ReadStats


@dataclass(frozen=True)
class ReportData:
    log: Log
    settings: Settings
    replay: ReplayIndex

    @cached_property
    def plan(self) -> ReplayPlan:
        return self.replay.plan

    def current_verdict(self, run_id: str) -> CurrentVerdict:
        row, offsets = self.replay.tally.rows[run_id], self.replay.offsets[run_id]
        return read_current_verdict(self.log, self.settings.results_topic, row, offsets)

    def command(self, run_id: str) -> str:
        return reproduce_command(self.plan, run_id, self.settings, portable=True)


def read_report_data(
    log: Log, settings: Settings, replay_id: str, stats: ReadStats | None = None
) -> ReportData:
    replay = read_index(log, settings.results_topic, replay_id, stats or ReadStats())
    return ReportData(log, settings, replay)
