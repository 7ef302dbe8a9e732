"""Gives a candidate the recording's environment, with dummy values for its keys."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from replay_engine import environment
from replay_engine.options import ReplayOptions
from replay_engine.runs.details import RunDetails

_MAX_HASH_SEED = 2**32 - 1

_lock = threading.Lock()
_users: Counter[str] = Counter()
_replaced: dict[str, str | None] = {}


def variables_for(recorded: RunDetails, options: ReplayOptions) -> dict[str, str]:
    """The environment variables to change in this process, or in its workers, to replay a run."""
    variables = dummy_keys(recorded, options) | _endpoints(recorded, options)
    zone, seed = recorded.time_zone, recorded.hash_seed
    if (
        zone
        and environment.is_time_zone(zone)
        and (zone != environment.time_zone() or _users["TZ"])
    ):
        variables["TZ"] = zone
    if seed is not None and 0 <= seed <= _MAX_HASH_SEED and seed != environment.hash_seed():
        variables["PYTHONHASHSEED"] = str(seed)
    return variables


def dummy_keys(recorded: RunDetails, options: ReplayOptions) -> dict[str, str]:
    """A dummy for each key that the recording's process had and this one lacks, even as empty.

    If the recording does not say which it had, every provider gets one.
    """
    if options.mode != "offline" or options.dummy_keys is False:
        return {}
    if options.dummy_keys is not True:
        names = list(options.dummy_keys)
    elif recorded.keys is not None:
        names = [name for name in recorded.keys if name in environment.KNOWN_KEYS]
        names += [second for first, second in environment.PAIRED_KEYS.items() if first in names]
    else:
        names = list(environment.KEY_VARIABLES)
        if os.environ.get("GOOGLE_API_KEY"):
            names.remove("GEMINI_API_KEY")  # Google's SDK warns if both are set.
    return {name: environment.DUMMY_KEY for name in names if name not in os.environ or _users[name]}


def _endpoints(recorded: RunDetails, options: ReplayOptions) -> dict[str, str]:
    """The recording's base URLs that this process lacks.

    A replay that can reach a server gets none, since the log must not choose where a real key goes.
    """
    sealed = not (options.asks_models or options.uses("live") or options.allow_hosts)
    urls = environment.endpoints(recorded.endpoints) if sealed else {}
    return {name: url for name, url in urls.items() if name not in os.environ or _users[name]}


@contextmanager
def variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets the variables for the length of the block. If blocks overlap, the first value stays."""
    # The hash seed is fixed when a process starts.
    names = [name for name in variables if name != "PYTHONHASHSEED"]
    with _lock:
        for name in names:
            if not _users[name]:
                _replaced[name] = os.environ.get(name)
                _set(name, variables[name])
            _users[name] += 1
    try:
        yield
    finally:
        with _lock:
            for name in names:
                _users[name] -= 1
                if not _users[name]:
                    _set(name, _replaced.pop(name))


def _set(name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    os.environ.update({} if value is None else {name: value})
    if name == "TZ" and hasattr(time, "tzset"):
        time.tzset()
