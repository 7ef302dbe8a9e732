"""Digests a tool's source, so that a replay can say that it has changed since the recording.

The digest covers the function and what it refers to in the user's own modules: helpers, classes
and constants. Layout, comments, docstrings, annotations, decorators and the names of variables and
helpers do not count. It reads syntax trees and imports nothing, so it is the same in any process.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from replay_engine.capture.project import is_users_code

_MAX_DEFINITIONS = 300
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_NOT_BEHAVIOUR = {"decorator_list", "returns", "annotation", "type_comment", "type_params", "kind"}
_UNREADABLE = (OSError, SyntaxError, ValueError, ImportError, RecursionError)


class ToolSource(NamedTuple):
    digest: str
    words: frozenset[str]
    """Every name, attribute and string in the code. It can read nothing that it does not name."""


def source_of(function: Any) -> ToolSource | None:
    """`None` if the source cannot be read. The first call for a function parses its files."""
    function = innermost(function)
    if not isinstance(function, FunctionType):
        function = innermost(type(function).__call__)
    if not isinstance(function, FunctionType):
        return None
    # A dispatcher's `lambda: function(**arguments)` holds the real tool in its closure.
    held = (innermost(value) for value in closure_values(function))
    own = [one for one in held if isinstance(one, FunctionType) and _is_users(one)]
    sources = [_source(one.__code__, one.__globals__.get("__name__")) for one in (function, *own)]
    if sources[0] is None or not own:
        return sources[0]
    known = list(filter(None, sources))
    words = frozenset().union(*(one.words for one in known))
    return ToolSource(_digest(sorted(one.digest for one in known)), words)


def innermost(function: Any) -> Any:
    """The function behind partials, methods and decorators."""
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.ismethod(function):
        function = function.__func__
    return inspect.unwrap(function) if isinstance(function, FunctionType) else function


@dataclass(eq=False)
class _Module:
    name: str
    file: str
    tree: ast.Module
    definitions: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, str] = field(default_factory=dict)
    """The dotted name of what each imported name stands for."""


@functools.lru_cache(maxsize=4096)
def _source(code: CodeType, module_name: str | None) -> ToolSource | None:
    with suppress(*_UNREADABLE):
        module = _parse(module_name or "", code.co_filename)
        nodes = [node for node in ast.walk(module.tree) if _is_code_of(node, code)]
        owners = (node for node in ast.walk(module.tree) if isinstance(node, ast.ClassDef))
        owner = next((one for one in owners if nodes and nodes[0] in one.body), None)
        outline = _Outline(module.name.partition(".")[0], owner)
        parts = [outline.of(node, module) for node in nodes]
        return ToolSource(_digest(parts), frozenset(outline.words)) if parts else None
    return None


@functools.lru_cache(maxsize=64)
def _parse(name: str, file: str) -> _Module:
    module = _Module(name, file, ast.parse(Path(file).read_bytes()))
    package = name if Path(file).stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                first = alias.name.partition(".")[0]
                module.imports[alias.asname or first] = alias.name if alias.asname else first
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            module.imports |= {a.asname or a.name: f"{origin}.{a.name}" for a in node.names}
    for statement in module.tree.body:
        for defined in _defined_names(statement):
            module.definitions[defined].append(statement)
    return module


class _Outline:
    """Writes code as nested lists that hold only what can change its behaviour."""

    def __init__(self, package: str, owner: ast.ClassDef | None) -> None:
        self.words: set[str] = set()
        self._package, self._owner = package, owner
        self._numbers: dict[ast.AST, int] = {}

    def of(self, definition: ast.AST, module: _Module) -> object:
        """A definition in full when it is first met, and by its number after that."""
        if definition in self._numbers or len(self._numbers) >= _MAX_DEFINITIONS:
            return self._numbers.get(definition)
        self._numbers[definition] = len(self._numbers)
        local = dict.fromkeys(name for node in ast.walk(definition) if (name := _bound_name(node)))
        if isinstance(definition, ast.Assign | ast.AnnAssign) and _assigns_a_name(definition):
            return self._write(definition.value, module, list(local))
        return self._write(definition, module, list(local), is_top=True)

    def _write(self, node: Any, module: _Module, local: list[str], is_top: bool = False) -> object:
        if isinstance(node, list):
            return [self._write(one, module, local) for one in node if not _is_inert(one)]
        if not isinstance(node, ast.AST):
            self.words |= {node} if isinstance(node, str) else set()
            return ascii(node)
        if name := _bound_name(node) or (isinstance(node, ast.Name) and node.id):
            self.words.add(name)
            if name in local:
                return f"${local.index(name)}"
        if (found := self._referred_to(node, module, local)) is not None:
            return found
        if isinstance(node, ast.keyword) and node.arg is None:
            self.words.add("**")
        skipped = _NOT_BEHAVIOUR | ({"name"} if is_top else set())
        fields = ((name, value) for name, value in ast.iter_fields(node) if name not in skipped)
        given = [(name, value) for name, value in fields if value is not None and value != []]
        return [type(node).__name__, *((name, self._write(v, module, local)) for name, v in given)]

    def _referred_to(self, node: ast.AST, module: _Module, local: list[str]) -> object:
        """The outline of what a name such as `helper`, `config.RATE` or `self.send` stands for."""
        path = _dotted(node)
        if len(path) == 2 and path[0] == "self" and self._owner:
            members = [one for one in self._owner.body if path[1] in _defined_names(one)]
            return [self.of(member, module) for member in members] or None
        if not path or path[0] in local:
            return None
        self.words.update(path)
        return self._follow(module, path, depth=0)

    def _follow(self, module: _Module, path: list[str], depth: int) -> object:
        if definitions := module.definitions.get(path[0]):
            return [*(self.of(one, module) for one in definitions), *path[1:]]
        if path[0] not in module.imports or depth > 10:
            return None
        path = [*module.imports[path[0]].split("."), *path[1:]]
        for length in range(len(path) - 1, 0, -1):
            with suppress(*_UNREADABLE):
                if other := self._users_module(path[:length]):
                    return self._follow(other, path[length:], depth + 1)
        return ".".join(path)

    def _users_module(self, parts: list[str]) -> _Module | None:
        """Finds a module's file whether or not it is imported, since a replay runs no tool."""
        loaded = getattr(sys.modules.get(parts[0]), "__dict__", {}).get("__spec__")
        spec = loaded or PathFinder.find_spec(parts[0])
        for part in parts[1:]:
            folders = spec and spec.submodule_search_locations
            spec = PathFinder.find_spec(part, list(folders)) if folders else None
        file, name = (spec and spec.origin) or "", ".".join(parts)
        # The tool's own package counts even where it is installed like a library.
        if file.endswith(".py") and (parts[0] == self._package or is_users_code(file, f"{name}.")):
            return _parse(name, file)
        return None


def _is_code_of(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, _FUNCTIONS) or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
    return first == code.co_firstlineno


def _defined_names(statement: ast.AST) -> Iterator[str]:
    """The names that a statement defines or fills in, also under `if` and `try`."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.Name | ast.Subscript | ast.Attribute):
        if isinstance(statement.ctx, ast.Store):
            yield from _dotted(getattr(statement, "value", statement))[:1]
    elif not (isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test)):
        for child in ast.iter_child_nodes(statement):
            if not isinstance(child, ast.comprehension):
                yield from _defined_names(child)


def _assigns_a_name(statement: ast.Assign | ast.AnnAssign) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return all(isinstance(target, ast.Name) for target in targets)


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.arg):
        return node.arg
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        start = _dotted(node.value)
        return [*start, node.attr] if start else []
    return [node.id] if isinstance(node, ast.Name) else []


def _is_inert(node: object) -> bool:
    """True for a docstring, and for an import, whose names are followed where they are used."""
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass | ast.Import | ast.ImportFrom)


def closure_values(function: FunctionType) -> Iterator[Any]:
    """The values that a function has captured from the functions around it."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not assigned yet.
            yield cell.cell_contents


def _is_users(function: FunctionType) -> bool:
    return is_users_code(function.__code__.co_filename, function.__module__ or "")


def _digest(outline: object) -> str:
    return hashlib.sha256(ascii(outline).encode()).hexdigest()[:12]
