"""The types of the fields of `Settings`, and their validation.

`settings` imports this only when it has a value to validate, because pydantic is slow to import.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, partial
from typing import Annotated, Any, TypeAlias, get_args, get_type_hints

from pydantic import Field, StrictBool, TypeAdapter, ValidationError
from pydantic.functional_validators import AfterValidator, BeforeValidator, WrapValidator

from replay_engine.choices import Gate, checked_on_miss
from replay_engine.errors import UsageError
from replay_engine.rules import ToolRule
from replay_engine.schemas import Effect
from replay_engine.settings import NAMES, Redact, Settings


def _or_else(message: str, accepted: Any = object) -> WrapValidator:
    """Reports a failure with `message`, and keeps pydantic from converting other input types."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            if isinstance(value, accepted):
                return handler(value)
        except ValidationError as error:
            if error.errors()[0]["type"] == "value_error":
                raise  # An inner type has given a more exact message.
        raise ValueError(message.format(value))

    return WrapValidator(validate)


def _check_name(name: Any, valid: Collection[str]) -> Any:
    if name not in valid:
        nearest = get_close_matches(str(name), valid, n=1, cutoff=0)[0]
        raise ValueError(f"there is no {name!r}. Did you mean {nearest!r}?")
    return name


def _check_regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}.") from None
    return text


_LIST = _or_else("expected a list of texts, not {!r}.", list | tuple)
_TABLE = _or_else("expected a table, not {!r}.", Mapping)

String: TypeAlias = Annotated[
    str,
    # `min_length=1` would refuse a file name that is not UTF-8.
    BeforeValidator(lambda text: os.fspath(text) or None),
    _or_else("expected text, not {!r}.", str | os.PathLike),
]
Strings: TypeAlias = Annotated[tuple[String, ...], _LIST]
Regex: TypeAlias = Annotated[String, AfterValidator(_check_regex)]
Regexes: TypeAlias = Annotated[tuple[Regex, ...], _LIST]
TopicName: TypeAlias = Annotated[
    String,
    Field(pattern=r"^[A-Za-z0-9._-]{1,249}$"),
    _or_else("{!r} is no topic name. Use letters, digits, '.', '_' and '-'."),
]
Switch: TypeAlias = Annotated[
    bool,
    BeforeValidator(lambda value: value == 1 if value in (0, 1) else None),
    _or_else("expected true or false, not {!r}."),
]
Variable: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
VariablesOrSwitch: TypeAlias = Annotated[
    StrictBool | tuple[Variable, ...],
    _or_else("expected false, or a list of variables' names, not {!r}.", bool | list | tuple),
]
Size: TypeAlias = Annotated[
    float,
    Field(strict=True, ge=0),
    _or_else("expected a number that is not negative, not {!r}.", int | float),
]
Share: TypeAlias = Annotated[Size, Field(le=1), _or_else("expected a share from 0 to 1, not {!r}.")]
OnMiss: TypeAlias = Annotated[str, BeforeValidator(checked_on_miss)]
GateName: TypeAlias = Annotated[Gate, _or_else("expected 'divergence' or 'checks', not {!r}.")]


def _table_of(**types: Any) -> Callable[[Any], dict[str, Any]]:
    """A validator for a table whose keys are all optional, and have these types."""
    adapters = {key: TypeAdapter(kind) for key, kind in types.items()}

    def validate(table: Mapping[str, Any]) -> dict[str, Any]:
        return {k: adapters[_check_name(k, adapters)].validate_python(v) for k, v in table.items()}

    return TypeAdapter[Any](Annotated[Any, AfterValidator(validate), _TABLE]).validate_python


_effect = AfterValidator(lambda name: _check_name(name, get_args(Effect)))
_tool = _table_of(
    effect=Annotated[String, _effect], ignore=Strings, failure=Regex, on_miss=OnMiss, stub=String
)
_redact = _table_of(paths=Strings, patterns=Regexes)

RedactTable: TypeAlias = Annotated[Redact, BeforeValidator(lambda table: Redact(**_redact(table)))]
ToolsTable: TypeAlias = Annotated[
    tuple[ToolRule, ...],
    BeforeValidator(lambda table: [ToolRule(name, **_tool(table[name])) for name in table]),
    _TABLE,
]

_hints = cache(partial(get_type_hints, Settings, {}, {"types": sys.modules[__name__]}))


def validated(key: str, value: Any, where: str) -> Any:
    """The value as `Settings` holds it. Raises a `UsageError` that says `where` it was set."""
    try:
        return _adapter(_check_name(key.replace("-", "_"), NAMES)).validate_python(value)
    except ValueError as error:
        cause = error.errors()[0]["ctx"]["error"] if isinstance(error, ValidationError) else error
        raise UsageError(f"The setting {key!r} {where} is wrong: {cause}") from None


def from_variable(name: str, text: str) -> Any:
    """The value in an environment variable, which is JSON unless the setting is text."""
    if _hints()[name] not in (str, str | None):
        with suppress(ValueError):
            return json.loads(text)
    return text


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_hints(include_extras=True)[name])
