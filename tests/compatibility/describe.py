"""Turns functions, classes, commands, JSON and metrics into entries of a surface.

Each function yields (name, properties) pairs. `compare.py` says how they are compared.
"""

import dataclasses
import inspect
import re
from datetime import timezone

import click
from prometheus_client.parser import text_string_to_metric_families

USER_DATA = {"arguments", "input", "output", "parameters", "request", "result", "state", "tags"}
"""JSON keys whose contents are the agent's own, so that the keys below them are not ours."""


def function(name, target):
    required = []
    for position, parameter in enumerate(inspect.signature(target).parameters.values()):
        kind, default = parameter.kind, parameter.default
        if parameter.name == "self":
            continue
        # A caller never writes the names of these three kinds, so they may be renamed.
        label = {
            parameter.POSITIONAL_ONLY: f"#{position}",
            parameter.VAR_POSITIONAL: "*",
            parameter.VAR_KEYWORD: "**",
        }.get(kind, parameter.name)
        properties = {"position": position} if kind == parameter.POSITIONAL_OR_KEYWORD else {}
        if type(default) is float and default.is_integer():
            default = int(default)
        if default is None or isinstance(default, int | float | str | tuple | timezone):
            properties["default"] = repr(default)
        elif default is parameter.empty and label not in ("*", "**"):
            required.append(label)
        yield f"{name}({label})", properties
    yield f"{name}()", {"required": required, "async": inspect.iscoroutinefunction(target)}


def cls(name, target, exported=()):
    """A class, with the bases that are built in or among the `exported` classes."""
    bases = [b for b in target.__mro__[1:-1] if b in exported or b.__module__ == "builtins"]
    if issubclass(target, BaseException):
        yield name, {"bases": [base.__name__ for base in bases]}
        return
    fields = (
        [f.name for f in dataclasses.fields(target)] if dataclasses.is_dataclass(target) else []
    )
    attributes = sorted(n for n in {*dir(target), *fields} if not n.startswith("_"))
    methods = [n for n in attributes if callable(getattr(target, n, None))]
    yield name, {"attributes": [n for n in attributes if n not in methods]}
    yield from function(name, target)
    for method in methods:
        yield from function(f"{name}.{method}", getattr(target, method))


def instance(name, value):
    """The data attributes of an object whose class is private."""
    # pydantic's own attributes are not ours to promise, and reading some of them warns.
    names = set(type(value).model_fields) if hasattr(value, "model_dump") else dir(value)
    public = (n for n in names if not n.startswith("_") and not callable(getattr(value, n)))
    yield name, {"attributes": sorted(public)}


def command(name, target, parent=None):
    """A click command, its arguments and flags, and its subcommands."""
    context = click.Context(target, parent, **target.context_settings)
    required, position = [], 0
    for parameter in target.get_params(context):
        if isinstance(parameter, click.Argument):
            position += 1
            labels = [f"argument {position}"]
        else:
            labels = [*parameter.opts, *parameter.secondary_opts]
        required += labels[:1] if parameter.required else []
        for label in labels:
            yield f"{name} {label}", _parameter(parameter)
    yield name, {"required": required}
    for child in target.list_commands(context) if isinstance(target, click.Group) else ():
        yield from command(f"{name} {child}", target.get_command(context, child), context)


def _parameter(parameter):
    info = parameter.to_info_dict()
    kind, is_flag = info["type"], info.get("is_flag")
    # Where the settings supply the default, only the flag's help states it.
    stated = re.search(r"\[default: (\S+)\]", info.get("help") or "")
    default = stated[1] if stated else info["default"]
    bare = None if is_flag else info.get("flag_value")
    properties = {
        "values": 0 if is_flag else info["nargs"],
        "default": None if default in (None, ()) else str(default),
        "value when bare": bare if isinstance(bare, str) else None,
        "repeatable": info["multiple"] or None,
        "variable": info["envvar"],
        "choices": sorted(kind["choices"]) if "choices" in kind else None,
        "minimum": kind.get("min"),
        "maximum": kind.get("max"),
    }
    if is_flag and not default:
        del properties["default"]
    return {key: value for key, value in properties.items() if value is not None}


def documents(name, items):
    """The keys of JSON objects, nested ones included. Each `kind` of object gets an entry."""
    kinds = {}
    for item in items:
        kinds.setdefault(item.get("kind"), set()).update(_keys(item, ""))
    for kind, keys in kinds.items():
        yield f"{name} ({kind})" if kind else name, {"keys": sorted(keys)}


def _keys(value, prefix):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, prefix)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield prefix + key
            if key not in USER_DATA:
                yield from _keys(member, f"{prefix}{key}.")


def metrics(name, text):
    """Our metrics in a Prometheus exposition. A new label splits a series, so it counts too."""
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("replay_engine_") else ():
            labels = ",".join(sorted(sample.labels))
            yield f"{name} {sample.name}", {"type": family.type, "labels": labels}
