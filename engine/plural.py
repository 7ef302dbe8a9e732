"""Numbers with their nouns, for messages and reports."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


def counted(number: int, noun: str) -> str:
    """As in `1 run` and `1,200 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
