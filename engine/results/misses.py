"""Says which calls stopped how many runs, and what setting would carry those runs on."""

from collections import Counter

from replay_engine.diffing.extras import MissedCall
from replay_engine.jsontext import dumps
from replay_engine.options import ReplayOptions
from replay_engine.plural import counted

_SHOWN = 8


def miss_advice(stops: Counter[MissedCall], options: ReplayOptions) -> list[str]:
    """A sentence or two for each of the calls that stopped the most runs."""
    return [
        f"{counted(runs, 'run')} stopped at {_what(call)}. {_remedy(call, options)}".rstrip()
        for call, runs in stops.most_common(_SHOWN)
    ]


def _what(call: MissedCall) -> str:
    if call.kind == "model":
        return "a model call that the recording lacks"
    kind = {"read": "read", "write": "write", "none": "tool"}.get(call.effect or "", "value")
    return f"the {kind} {call.name}, which had no answer"


def _remedy(call: MissedCall, options: ReplayOptions) -> str:
    if call.kind == "model":
        return "--mode live asks the model." if options.mode == "offline" else ""
    if call.kind == "value" and ":" in call.name:
        return "No source answers a framework's own reads. Record such a run."
    tried = [name for name in options.sources_for(call.name) if name != "stop"]
    stub = options.rules.stub(call.name)
    if call.effect in ("read", "none") and "history" not in tried:
        return f"To go on with what other runs got, {_setting(call, options, [*tried, 'history'])}."
    if stub is None:
        sources = ",".join(dict.fromkeys([*tried, "stub"]))
        entry = f'{{ on_miss = "{sources}", stub = "module:function" }}'
        return f"To go on, write a stub, and set {_entry(call, entry)}."
    if "stub" not in tried:
        return f"To go on with its stub, {_setting(call, options, [*tried, 'stub'])}."
    if "simulate" not in tried:
        setting = _setting(call, options, [*tried, "simulate"])
        return f"Have its stub answer these calls, or name a --simulator and {setting}."
    return "Have its stub answer these calls."


def _setting(call: MissedCall, options: ReplayOptions, sources: list[str]) -> str:
    names = ",".join(sources)
    if options.rules.on_miss(call.name) is None:
        return f"pass --on-miss {names}"
    return "set " + _entry(call, f'{{ on_miss = "{names}" }}')


def _entry(call: MissedCall, table: str) -> str:
    return f"{dumps(call.name)} = {table} in [tool.replay-engine.tools]"
