"""How to replay and what to compare: the flags of `run`, as one object."""

import re
from collections.abc import Iterable
from os import PathLike
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from replay_engine.choices import Compare, Mode, OnMiss
from replay_engine.errors import UsageError
from replay_engine.rules import Rules
from replay_engine.settings import Settings, absolute_path

_HEADER = re.compile(r"(?P<name>[\w!#$%&'*+.^`|~-]+):[ \t]*(?P<value>[\t -~]*)", re.ASCII)


class ReplayOptions(BaseModel):
    """Everything that can change an attempt's verdict. It is stored with each candidate run.

    Build it with `checked`. Options that do not fit together raise `UsageError`.
    """

    model_config = ConfigDict(frozen=True)

    mode: Mode = "offline"
    fork_at: int | None = Field(default=None, ge=1)
    model: str | None = None
    system_prompt: str | None = None
    """The prompt's text, not the name of its file."""
    base_url: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    only: str | None = None
    on_miss: OnMiss = "stop"
    compare: Compare | None = None
    judge: str | None = None
    repeat: int | None = Field(default=None, ge=1, le=100)
    allow_hosts: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    """The files and folders in which the candidate may really write, as absolute paths."""
    allow_provider_tools: bool = False
    dummy_keys: bool | tuple[str, ...] = True
    """The variables to fill in offline. `True` means the keys that the recording's process had."""
    no_pin: bool = False
    headers: dict[str, str] = Field(default_factory=dict, exclude=True, repr=False)
    """Added to live requests. They may be credentials, so they are never stored."""
    require_safe: bool = False
    rules: Rules = Field(default_factory=Rules)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Builds the options from those `values` that are not `None`, or raises `UsageError`."""
        if unknown := values.keys() - cls.model_fields.keys():
            raise UsageError(f"There is no replay option {min(unknown)!r}.")
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(f"{_flag(str(first['loc'][0]))}: {first['msg']}.") from None

    @classmethod
    def with_settings(cls, settings: Settings, **values: Any) -> Self:
        """`checked`, with the settings' values for what is not given. Allowed paths add up."""
        added = values.pop("allow_write", None) or ()
        paths = (*settings.allow_write, *([added] if isinstance(added, str | PathLike) else added))
        given = {name: value for name, value in values.items() if value is not None}
        names = ("rules", "dummy_keys", "no_pin", "require_safe")
        usual = {name: getattr(settings, name) for name in names}
        return cls.checked(**usual | given, allow_write=tuple(map(absolute_path, paths)))

    @property
    def level(self) -> Compare:
        """The comparison that applies: `compare`, or else the mode's default."""
        return self.compare or ("exact" if self.mode == "offline" else "decisions")

    def selects(self, model: str | None, system: str) -> bool:
        """Whether `--only` lets the change apply to a request."""
        return self.only is None or any(
            re.search(self.only, text) for text in (model or "", system)
        )

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.mode == "offline":
            for name in ("model", "system_prompt", "base_url", "set", "only", "headers"):
                if getattr(self, name) not in (None, {}):
                    raise UsageError(
                        f"{_flag(name)} changes a live request, and an offline replay makes none. "
                        "Add --mode stepwise or --mode live."
                    )
        if self.fork_at is not None and self.mode != "live":
            raise UsageError("--fork-at needs --mode live.")
        if self.repeat is not None and self.mode != "stepwise":
            raise UsageError("--repeat needs --mode stepwise.")
        try:
            re.compile(self.only or "")
        except re.error as error:
            raise UsageError(f"--only is not a regular expression: {error}.") from None
        return self


def _flag(name: str) -> str:
    return "--header" if name == "headers" else "--" + name.replace("_", "-")


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    """Reads lines of the form `NAME: VALUE`. An error never quotes one, as it may be a secret."""
    headers = {}
    for line in lines:
        if not (header := _HEADER.fullmatch(line.strip())):
            raise UsageError("--header is written 'NAME: VALUE', in ASCII and on one line.")
        headers[header["name"].lower()] = header["value"]
    return headers


class ReplayPlan(BaseModel):
    """One candidate tried on a set of runs. A candidate run's `details` hold it as `plan`."""

    model_config = ConfigDict(frozen=True)

    replay_id: str
    options: ReplayOptions = Field(default_factory=ReplayOptions)
    agent: str | None = None
    setup: str | None = None
    fingerprint: str | None = None
    topic: str | None = None
    """The topic that holds the baselines."""
    replay_topic: str | None = None
    suite: str | None = None
    planned: int | None = None
    """How many runs were selected, or `None` if the replay follows its topic."""
