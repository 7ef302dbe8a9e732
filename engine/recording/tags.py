"""Labels for a run, while it goes and after it has ended."""

from collections.abc import Mapping
from functools import partial

from replay_engine.capture.boundary import Handler, current_scope, is_replaying
from replay_engine.clock import now_us
from replay_engine.errors import RecordingError
from replay_engine.recording.counters import log_failure
from replay_engine.recording.setup import current_setup, is_strict


class ActiveRun:
    """The run that the calling code is part of."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    @property
    def id(self) -> str:
        """In a replay, the recorded run's id. Empty if this run is not being kept."""
        return self._handler.run_id

    def tag(self, /, **tags: object) -> None:
        """Labels the run. Values are stored as text."""
        self._handler.tag(_texts(tags))


def current_run() -> ActiveRun | None:
    """The active run, or `None` outside one."""
    scope = current_scope()
    return ActiveRun(scope.handler) if scope else None


def tag_run(run_id: str, /, **tags: object) -> None:
    """Labels a run, given its whole id, after it has ended. The latest value of a tag wins.

    Like recording, it waits for the local disk only, and raises only with `strict=True`.
    """
    if is_replaying() or not run_id:
        return
    strict = is_strict()
    try:
        from replay_engine.recording.writer import STALL_SECONDS
        from replay_engine.schemas.trace import UNSEQUENCED, Tagged

        setup = current_setup()
        strict = setup.settings.strict
        if setup.settings.log == "off":
            return
        event = Tagged(run_id=run_id, seq=UNSEQUENCED, timestamp_us=now_us(), tags=_texts(tags))
        if redactor := setup.redactor():
            event = redactor.event(event)
        setup.writer.submit(partial(setup.writer.emit, event))
        setup.writer.stored().result(0 if setup.writer.stalled else STALL_SECONDS)
    except Exception as error:
        log_failure("failures", f"Run {run_id} could not be tagged", error)
        if strict:
            raise RecordingError(f"Run {run_id} could not be tagged: {error}") from error


def _texts(tags: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in tags.items()}
