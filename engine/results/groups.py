"""Groups a replay's runs by their first divergence, or by why they are unjudged."""

import hashlib
import re
from dataclasses import dataclass, field

from replay_engine.diffing.headlines import GROUP_KINDS, GroupKind, dotted, headline, kind_of
from replay_engine.schemas.results import Divergence

_INDEX = re.compile(r"/\d+(?=/|$)")


@dataclass(slots=True, eq=False)
class Group:
    """Runs whose first divergence has the same type, tool and field."""

    key: str
    """Short, stable and safe in a URL."""
    kind: GroupKind
    """`diverged` if the divergence counts, `flaky` if repeats show it to be noise."""
    example: Divergence
    run_ids: list[str] = field(default_factory=list)
    same_values: bool = True
    same_step: bool = True

    @property
    def runs(self) -> int:
        return len(self.run_ids)

    @property
    def effect(self) -> str | None:
        return self.example.effect

    @property
    def title(self) -> str:
        """A headline with only the values and the step that all runs of the group share."""
        return headline(self.example, values=self.same_values, step=self.same_step)

    def add(self, divergence: Divergence) -> None:
        example = self.example
        self.run_ids.append(divergence.run_id)
        self.same_step &= divergence.step == example.step
        self.same_values &= (
            divergence.recorded == example.recorded and divergence.candidate == example.candidate
        )


@dataclass(slots=True, eq=False)
class UnjudgedGroup:
    """Runs that are unjudged for the same kind of reason, such as `provider error`."""

    cause: str
    reasons: dict[str, str] = field(default_factory=dict)
    """The whole reason, by run id."""

    @property
    def runs(self) -> int:
        return len(self.reasons)

    @property
    def run_ids(self) -> list[str]:
        return list(self.reasons)

    @property
    def example(self) -> str:
        return next(iter(self.reasons.values()))


def key_of(divergence: Divergence) -> str:
    path = _INDEX.sub("/*", divergence.path or "")
    cause = (kind_of(divergence), divergence.type, divergence.tool, path)
    return hashlib.sha256(ascii(cause).encode()).hexdigest()[:12]


def rank(group: Group) -> tuple[int, bool, int, str]:
    """A sort key: divergences that count come first, then writes, then the largest groups."""
    return GROUP_KINDS.index(group.kind), group.effect != "write", -group.runs, group.key


def ignorable(divergence: Divergence) -> tuple[str, str] | None:
    """The tool and the `ignore` path that would have prevented this miss, if safe to suggest."""
    if divergence.missed and divergence.type == "arguments_changed" and divergence.tool:
        path = dotted(_INDEX.sub("", divergence.path or ""))
        # Ignoring an argument of a write could hide a harmful change.
        if path and divergence.effect != "write":
            return divergence.tool, path
    return None
