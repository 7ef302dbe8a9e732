"""Lines that fit a terminal. All text that passes through here is made safe."""

import json
from typing import TypeAlias

from rich.console import Console
from rich.text import Text

from replay_engine.consumers.text import one_line, safe
from replay_engine.jsontext import Json

Styled: TypeAlias = str | tuple[str, str]
"""Text, or text and its style."""

_NARROWEST = 20


class Printer:
    """Prints rows of a margin and a body. A long body wraps under itself, and is cut short."""

    def __init__(self, console: Console, *, full: bool = False) -> None:
        self._console = console
        self._full = full
        self._shortened = False

    def gap(self) -> None:
        self._console.print()

    def finish(self) -> None:
        """Mentions `--full` if any text was cut short."""
        if self._shortened:
            self.gap()
            self.line(("Long texts are shortened. Add --full to see all of them.", "dim"))

    def line(self, *parts: Styled) -> None:
        """Prints a line that is never cut or wrapped, so that the ids in it can be copied."""
        self._console.print(_text(parts), soft_wrap=True)

    def command(self, command: str) -> None:
        self.line(("    $ ", "dim"), (one_line(command, 2000), "blue"))

    def row(
        self, margin: list[Styled], *body: Styled, lines: int | None = 2, aside: str = ""
    ) -> None:
        """Wraps `body` to at most `lines`. `aside` follows it, and stays when it is cut."""
        left = _text(tuple(margin))
        width = max(self._console.width - left.cell_len, _NARROWEST)
        limit = None if self._full else lines
        if limit is not None:
            body = tuple(_on_one_line(part, (limit + 1) * width) for part in body)
        wrapped = list(_text((*body, (aside, "dim"))).wrap(self._console, width))
        if limit is not None and len(wrapped) > limit:
            self._shortened = True
            wrapped = wrapped[:limit]
            ending = _text((("…" + aside, "dim"),))
            wrapped[-1].truncate(max(width - ending.cell_len, _NARROWEST // 2))
            wrapped[-1].append(ending)
        for line in wrapped:
            line = left + line
            line.rstrip()
            self._console.print(line, soft_wrap=True)
            left = Text(" " * left.cell_len)


def as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_result(value: Json) -> str:
    """A value as JSON, except for text that escapes would make hard to read."""
    text = as_json(value)
    return value if isinstance(value, str) and value.strip() and "\\" in text else text


def as_arguments(arguments: Json) -> str:
    """Arguments as they would be written in a call."""
    if isinstance(arguments, dict):
        return ", ".join(f"{name}={as_json(value)}" for name, value in arguments.items())
    return "" if arguments is None else as_json(arguments)


def as_call(name: str, arguments: Json) -> list[Styled]:
    return [(name, "bold"), f"({as_arguments(arguments)})"]


def _on_one_line(part: Styled, limit: int) -> Styled:
    text, style = (part, "") if isinstance(part, str) else part
    # Spaces at either end set the part off from its neighbours.
    before, after = " " * text.startswith(" "), " " * text.endswith(" ")
    return before + one_line(text, limit) + after, style


def _text(parts: tuple[Styled, ...]) -> Text:
    return Text.assemble(
        *(safe(part) if isinstance(part, str) else (safe(part[0]), part[1]) for part in parts)
    )
