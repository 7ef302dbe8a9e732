"""Fills the templates. Whatever is put into one is text, never markup."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from replay_engine.consumers.pages import comparison, timeline
from replay_engine.consumers.pages.links import address
from replay_engine.consumers.text import (
    counted,
    duration,
    is_dated,
    moment,
    number,
    one_line,
    percent,
    readable,
    safe,
    short_id,
)
from replay_engine.diffing.headlines import dotted
from replay_engine.results.index import VERDICTS


class View(NamedTuple):
    """What a page holds inside its frame."""

    title: str
    html: Markup


def render(template: str, **context: object) -> Markup:
    return Markup(_environment().get_template(template).render(context))


def view(title: str, template: str, /, **context: object) -> View:
    return View(title, render(template, **context))


@cache
def asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def load_templates() -> None:
    """Compiles them now, so that the first visitor does not wait for that."""
    for name in _environment().list_templates():
        _environment().get_template(name)


def _visible(value: object) -> object:
    """Escaping stops markup. This stops the characters that hide or reorder what follows."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return safe(value.replace("\r\n", "\n"))
    return value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "counted": counted,
        "dotted": dotted,
        "duration": duration,
        "moment": moment,
        "is_dated": is_dated,
        "number": number,
        "one_line": one_line,
        "percent": percent,
        "readable": readable,
        "short_id": short_id,
    }
    environment.globals |= {
        "VERDICTS": VERDICTS,
        "address": address,
        "message_parts": timeline.message_parts,
        "Part": timeline.Part,
        "value_lines": comparison.value_lines,
    }
    return environment
