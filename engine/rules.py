"""What the user has declared about tools and volatile data. Matching and diffing share it."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from replay_engine.jsontext import Json, dumps
from replay_engine.schemas import Effect
from replay_engine.stored import REDACTED

MASKED = "<masked>"


@dataclass(frozen=True, slots=True)
class ToolRule:
    """One entry of `[tool.replay-engine.tools]`. `None` leaves an earlier entry's value alone."""

    pattern: str
    effect: Effect | None = None
    ignore: tuple[str, ...] | None = None
    failure: str | None = None
    on_miss: str | None = None
    stub: str | None = None


@dataclass(frozen=True, slots=True)
class Rules:
    """The `ignore`, `mask` and `tools` settings."""

    ignore: tuple[str, ...] = ()
    mask: tuple[str, ...] = ()
    tools: tuple[ToolRule, ...] = ()

    def declared_effect(self, tool: str, in_code: Effect | None = None) -> Effect | None:
        """The effect that code or settings give a tool, if any does."""
        return in_code or next((rule.effect for rule in self._rules(tool) if rule.effect), None)

    def effect(self, tool: str, in_code: Effect | None = None) -> Effect:
        """The tool's effect. Undeclared means `write`."""
        return self.declared_effect(tool, in_code) or "write"

    def ignored(self, tool: str, in_code: tuple[str, ...] = ()) -> tuple[str, ...]:
        """The argument paths of a tool that are neither matched nor compared."""
        lists = (rule.ignore for rule in self._rules(tool) if rule.ignore is not None)
        return in_code + next(lists, ())

    def is_failure(self, tool: str, result: Json) -> bool:
        """Whether the result matches the tool's `failure` pattern: the call did not take effect."""
        pattern = next((rule.failure for rule in self._rules(tool) if rule.failure), None)
        if pattern is None:
            return False
        return re.search(pattern, result if isinstance(result, str) else dumps(result)) is not None

    def on_miss(self, tool: str) -> str | None:
        """The tool's own `on_miss`, which takes the place of the replay's."""
        return next((rule.on_miss for rule in self._rules(tool) if rule.on_miss), None)

    def stub(self, tool: str) -> str | None:
        """The tool's stub, as `module:function`."""
        return next((rule.stub for rule in self._rules(tool) if rule.stub), None)

    def masked(self, text: str) -> str:
        """The text with matches of `mask` replaced, unless they cut a redaction placeholder."""
        for pattern in self.mask:
            kept = [found.span() for found in REDACTED.finditer(text)]
            text = re.sub(pattern, partial(_mask_unless_inside, kept), text)
        return text

    def normalised(self, value: Json, ignore: tuple[str, ...] = ()) -> Json:
        """The value without ignored paths, with text masked, keys sorted and `1.0` as `1`.

        A path is dotted from the root. It passes through lists, so `items.id` reaches the `id`
        of every item; `items.0.id` reaches one, and `*` stands for any key or index.
        """
        return self._normalised(value, [path.split(".") for path in ignore])

    def key(self, value: Json, ignore: tuple[str, ...] = ()) -> str:
        """A text that is equal for values that match. Unlike `==`, it tells `true` from `1`."""
        return dumps(self.normalised(value, ignore))

    def _normalised(self, value: Json, paths: list[list[str]]) -> Json:
        if isinstance(value, str):
            return self.masked(value)
        if isinstance(value, dict):
            members = ((key, _paths_under(paths, key)) for key in sorted(value))
            return {
                key: self._normalised(value[key], rest) for key, rest in members if [] not in rest
            }
        if isinstance(value, list):
            items = ((item, _paths_under(paths, str(index))) for index, item in enumerate(value))
            through = [path for path in paths if path[0] != "*" and not path[0].isdigit()]
            return [
                None if [] in rest else self._normalised(item, rest + through)
                for item, rest in items
            ]
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return value

    def _rules(self, tool: str) -> list[ToolRule]:
        """The entries whose pattern matches the tool, last first, since a later entry wins."""
        return [rule for rule in reversed(self.tools) if fnmatchcase(tool, rule.pattern)]


def _mask_unless_inside(spans: list[tuple[int, int]], match: re.Match[str]) -> str:
    inside = any(start < edge < end for start, end in spans for edge in match.span())
    return match[0] if inside else MASKED


def _paths_under(paths: list[list[str]], key: str) -> list[list[str]]:
    return [path[1:] for path in paths if path[0] in (key, "*")]
