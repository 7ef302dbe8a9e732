"""The values of `--mode`, `--compare` and `--on-miss`, which `--help` reads without pydantic."""

from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["offline", "live", "stepwise"]
Compare: TypeAlias = Literal["exact", "decisions", "effects"]
OnMiss: TypeAlias = Literal["stop", "error", "live"]
