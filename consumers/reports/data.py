"""The replay that a report is about."""

from dataclasses import dataclass
from functools import cached_property

from replay_engine.consumers.pages.reproduce import reproduce_command
from replay_engine.errors import LogError
from replay_engine.log.protocol import BadRecord, Log
from replay_engine.options import ReplayPlan
from replay_engine.results.index import ReplayIndex, read_current_verdict
from replay_engine.results.reader import resolve_replay
from replay_engine.results.tally import CurrentVerdict
from replay_engine.settings import Settings
from replay_engine.store.stats import ReadStats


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
        return reproduce_command(self.plan, run_id, self.settings)


def read_report_data(
    log: Log, settings: Settings, replay_id: str, stats: ReadStats | None = None
) -> ReportData:
    replay = ReplayIndex(replay_id)
    for record in log.read(settings.results_topic):
        if isinstance(record, BadRecord):
            (stats or ReadStats()).bad(record)
        elif getattr(record.event, "replay_id", None) == replay_id:
            replay.add(record)
    return ReportData(log, settings, replay)


def find_replay(log: Log, topic: str, fragment: str | None) -> str:
    """The replay whose id is, starts with or ends with `fragment`, or else the latest."""
    latest: dict[str, int] = {}
    for record in log.read(topic, kinds=("verdict", "summary")):
        if isinstance(record, BadRecord):
            continue
        event = record.event
        if event.kind == "verdict" or event.kind == "summary":
            latest[event.replay_id] = max(event.timestamp_us, latest.get(event.replay_id, 0))
    if not latest:
        raise LogError(f"The topic {topic!r} holds no replay. `replay-engine run` makes one.")
    oldest_first = sorted(latest, key=latest.__getitem__)
    return oldest_first[-1] if fragment is None else resolve_replay(oldest_first, fragment)
