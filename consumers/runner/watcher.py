"""How a replay in progress is shown."""

from replay_engine.log.protocol import BadRecord
from replay_engine.options import ReplayPlan
from replay_engine.results.tally import CurrentVerdict, Tally


class Watcher:
    """Is told what happens. This one shows none of it."""

    def began(self, plan: ReplayPlan, tally: Tally) -> None:
        """The candidate is loaded. `tally` holds what an earlier command has settled."""

    def judged(self, current: CurrentVerdict) -> None:
        """A verdict has come to stand."""

    def unreadable(self, record: BadRecord) -> None:
        """A record was skipped."""

    def remark(self, text: str) -> None:
        """Something that the user should know, and that is no result."""
