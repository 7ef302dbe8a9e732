"""Captures DSPy's tools and predictions. `http.lm15` has its engine, and `caches` its cache."""

from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import with_attributes, wrap
from replay_engine.adapters.tools import as_step, module_of
from replay_engine.capture.boundary import guarded
from replay_engine.capture.values.encode import compare_as


def patch_tools(module: ModuleType) -> None:
    for name in ("__call__", "acall"):
        wrap(module.Tool, name, _call)


def patch_results(module: ModuleType) -> None:
    compare_as(module.Prediction, _answer)


def _call(method: Any, tool: Any, /, **arguments: Any) -> Any:
    with guarded():
        # DSPy's own tools end a ReAct loop, or ask an MCP server.
        if not module_of(tool.func).startswith(("dspy.predict.", "dspy.utils.mcp")):
            tool = with_attributes(tool, func=as_step(tool.name, tool.func, shown=str, since=2))
    return method(tool, **arguments)


def _answer(prediction: Any) -> Any:
    """The output fields. The steps show the way to them."""
    fields = {
        k: v for k, v in prediction.items() if k not in ("reasoning", "trajectory", "history")
    }
    fields = fields or dict(prediction.items())
    return next(iter(fields.values())) if len(fields) == 1 else fields
