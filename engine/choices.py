"""The values of flags such as `--mode` and `--on-miss`, which `--help` reads without pydantic."""

from typing import Literal, TypeAlias, get_args

Mode: TypeAlias = Literal["offline", "live", "stepwise"]
Compare: TypeAlias = Literal["exact", "decisions", "effects"]
Gate: TypeAlias = Literal["divergence", "checks"]
MissSource: TypeAlias = Literal["stub", "history", "simulate", "error", "live"]
"""What can answer a call that the recording has no answer for."""

ON_MISS = ("stop", *get_args(MissSource))


def checked_on_miss(given: object) -> str:
    """A list of sources, or their names with commas, in the latter form. Raises `ValueError`."""
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not names:
        raise ValueError(f"expected sources such as 'stub,history', not {given!r}.")
    names = list(dict.fromkeys(str(name).strip() for name in names))
    for name in names:
        if name not in ON_MISS:
            raise ValueError(f"there is no source {name!r}. Use {', '.join(ON_MISS)}.")
    if "stop" in names[:-1]:
        raise ValueError("nothing is tried after 'stop', so put it last.")
    return ",".join(names)
