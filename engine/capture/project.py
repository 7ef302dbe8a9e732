"""Tells the user's own code from that of libraries, and finds what the process has loaded."""

import gc
import inspect
import operator
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, compress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
)
_DECORATED = ("__replay_engine_tool__", "__replay_engine_agent__")


def is_users_code(file: str, module: str) -> bool:
    """Whether code in this file and module is neither a library's nor ours."""
    return not module.startswith("replay_engine.") and not file.startswith(_LIBRARY_FOLDERS)


def is_users_class(kind: type) -> bool:
    members = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    file = members.get("__file__") or ("" if kind.__module__ == "__main__" else "<frozen")
    return is_users_code(file, kind.__module__)


def has_plain_function(name: str, arguments: Collection[str]) -> bool:
    """Whether the user has a function or method that this call fits, and that is not captured."""
    return any(_plain_code(name, arguments))


def unrelated_functions(
    name: str, arguments: Collection[str], tools: Collection[CodeType]
) -> list[CodeType]:
    """The undecorated functions that this call fits, and that are no part of a tool of that name.

    `tools` is the code of the `@tool` functions of that name. If one function mentions the name, or
    a tool got it through `name=`, one may be calling the other, so they count as the same tool.
    """
    if not tools or any(code.co_name != name or _refers_to(code, name) for code in tools):
        return []
    plain = _plain_code(name, arguments)
    return [code for code in plain if code not in tools and not _refers_to(code, name)]


def _plain_code(name: str, arguments: Collection[str]) -> Iterator[CodeType]:
    for function in _functions_named(name):
        if not any(hasattr(function, mark) for mark in _DECORATED):
            parameters = inspect.signature(function).parameters
            takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
            if takes_any or parameters.keys() >= set(arguments):
                yield getattr(inspect.unwrap(function), "__code__", function.__code__)
    # A function that is defined inside another is in no namespace, but its code is a constant.
    outer = (inspect.unwrap(function) for function in _functions())
    inner = (code for one in outer for code in _inner_code(getattr(one, "__code__", None)))
    yield from (code for code in inner if code.co_name == name and _takes(code, arguments))


def _refers_to(code: CodeType, name: str) -> bool:
    return any(name in one.co_names + one.co_freevars for one in (code, *_inner_code(code)))


def defines_function(qualname: str) -> bool:
    """Whether the user has a function or method of this name, or one that it lies in."""
    return any(_functions_named(qualname.partition(".<")[0].rpartition(".")[2]))


def module_namespaces() -> Iterator[dict[str, Any]]:
    """The global variables of each of the user's modules."""
    for name, module in list(sys.modules.items()):
        # Read from the dictionary, since asking a lazy module would make it import things.
        members = getattr(module, "__dict__", {})
        if is_users_code(members.get("__file__") or "<frozen", name):
            yield dict(members)


def live_instances(bases: Iterable[type]) -> list[Any]:
    """Every object of these classes or their subclasses. It walks the heap, so call it rarely."""
    # The collector does not list what a server has frozen with `gc.freeze`.
    at_top = [value for members in module_namespaces() for value in members.values()]
    return [found for base in bases for found in _instances(base, at_top)]


def _instances(base: type, others: list[Any]) -> list[Any]:
    """A thread that is building a tuple fails if a list of the heap refers to that tuple.

    So no other thread may run meanwhile: the list is filled, filtered and emptied in one call to C.
    """
    heap = list(others)
    fill: Iterator[Any] = filter(None, map(heap.extend, map(operator.call, [gc.get_objects])))
    select = compress(heap, map(partial(type.__subclasscheck__, base), map(type, heap)))
    empty: Iterator[Any] = filter(None, map(operator.call, [heap.clear]))
    return list(chain(fill, select, empty))


def _namespaces() -> Iterator[Mapping[str, Any]]:
    for members in module_namespaces():
        yield members
        yield from (vars(one) for one in members.values() if issubclass(type(one), type))


def _functions_named(name: str) -> Iterator[FunctionType]:
    return _as_functions(namespace.get(name) for namespace in _namespaces())


def _functions() -> Iterator[FunctionType]:
    return _as_functions(one for namespace in _namespaces() for one in list(namespace.values()))


def _as_functions(members: Iterable[Any]) -> Iterator[FunctionType]:
    for found in members:
        found = found.__func__ if type(found) in (staticmethod, classmethod) else found
        if type(found) is FunctionType:
            yield found


def _inner_code(outer: CodeType | None) -> Iterator[CodeType]:
    if outer and is_users_code(outer.co_filename, ""):
        for code in (one for one in outer.co_consts if type(one) is CodeType):
            yield code
            yield from _inner_code(code)


def _takes(code: CodeType, arguments: Collection[str]) -> bool:
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return False  # It is the body of a class, such as that of a structured output.
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return bool(code.co_flags & inspect.CO_VARKEYWORDS) or set(names) >= set(arguments)
