"""Turns what capture remembered of a run into the `details` of the run's last event."""

from replay_engine.capture.run_state import RunState
from replay_engine.runs.details import RunDetails


def details_of(state: RunState) -> RunDetails:
    """What a run that is ending stores of its state."""
    return RunDetails(
        issued=tuple(sorted(state.issued_ids)),
        ambient=state.ambient.to_store(),
        yielded_at=tuple(state.yields.items()),
        untested=tuple(state.untested),
    )
