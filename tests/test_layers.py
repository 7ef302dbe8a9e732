"""Imports point down only."""

import ast

from tests.support.needs import ROOT

# Each line may import those below it. Modules directly in engine/ are the line called "engine".
LAYERS = [
    "consumers",
    "replaying importing doctor",
    "suites",
    "results",
    "diffing store",
    "recording",
    "adapters redaction",
    "capture runs",
    "log providers",
    "engine",
    "schemas",
]
RANK = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}


def imports():
    for folder in ("consumers", "engine", "schemas"):
        for file in (ROOT / folder).rglob("*.py"):
            parts = file.relative_to(ROOT).parts
            if parts == ("engine", "__init__.py"):
                continue
            layer = parts[1] if folder == "engine" and len(parts) > 2 else folder
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    for alias in node.names:
                        yield "/".join(parts), layer, (prefix + alias.name).split(".")


def test_no_module_imports_from_its_own_floor_or_above():
    wrong = set()
    for file, layer, name in imports():
        if name[0] == "replay_engine" and len(name) > 1:
            target = name[1] if name[1] in RANK else "engine"
            if target != layer and RANK[target] <= RANK[layer]:
                wrong.add(f"{file} imports {'.'.join(name[:3])}")
    assert sorted(wrong) == []


def test_only_the_log_knows_its_back_ends():
    users = {layer for _, layer, name in imports() if name[0] in ("kafka", "sqlite3")}
    assert users == {"log"}
