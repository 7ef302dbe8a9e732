"""What a verdict or a summary holds in `details` besides the plan, since its schema is fixed."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel, Field, ValidationError

from replay_engine.calls import Untested
from replay_engine.jsontext import Json, dumps, encodable
from replay_engine.schemas.results import Summary, Verdict

_MAX_UNTESTED = 20
_MAX_TEXT = 2000


class Extras(BaseModel):
    untested: tuple[Untested, ...] = ()
    """Those that changed come first."""
    control: dict[str, int | float] = Field(default_factory=dict)
    """With `--repeat`, the control's `input_tokens`, `output_tokens`, `cost` and `latency_us`."""


def extras_of(event: Verdict | Summary) -> Extras:
    """Empty if another program wrote the event."""
    try:
        return Extras.model_validate_json(event.details or "{}")
    except ValidationError:
        return Extras()


def untested_of(event: Verdict | Summary) -> tuple[Untested, ...]:
    return extras_of(event).untested


def with_extras(
    details: Mapping[str, Json], untested: Iterable[Untested], control: Mapping[str, float | None]
) -> str | None:
    """The text of `details`, with what `extras_of` reads."""
    ordered = sorted(dict.fromkeys(untested), key=lambda one: not one.changed)[:_MAX_UNTESTED]
    extras = {
        "untested": [
            {"text": encodable(one.text[:_MAX_TEXT]), "changed": one.changed} for one in ordered
        ],
        "control": {name: figure for name, figure in control.items() if figure is not None},
    }
    document = {**details, **{name: value for name, value in extras.items() if value}}
    return dumps(document) if document else None
