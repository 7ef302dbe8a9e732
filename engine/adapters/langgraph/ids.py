"""Collects the ids that LangChain and LangGraph generate, so that a diff can mask them."""

import sys
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.capture.boundary import current_state

_PREFIXES = ("lc_", "lc_run--", "run--")


def patch_messages(module: ModuleType) -> None:
    def set_attribute(method: Any, message: Any, name: str, value: Any) -> None:
        # An id that the user's code gives a message may mean something, so it is compared.
        if name == "id":
            assigner = sys._getframe(2).f_globals.get("__name__", "")
            if isinstance(value, str) and value.startswith(_PREFIXES):
                current_state().add_issued_prefixes(*_PREFIXES)
            elif assigner.startswith(("langchain_core.", "langchain.", "langgraph.")):
                current_state().add_issued_id(value)
        method(message, name, value)

    def ensure_id(function: Any, /, *args: Any) -> Any:
        current_state().add_issued_prefixes(*_PREFIXES)
        return function(*args)

    wrap(module.BaseMessage, "__setattr__", set_attribute)
    if hasattr(module, "ensure_id"):
        wrap(module, "ensure_id", ensure_id)


def patch_inputs(module: ModuleType) -> None:
    def new_id(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        current_state().add_issued_id(issued := function(*args, **kwargs))
        return issued

    if hasattr(module, "_new_id"):
        wrap(module, "_new_id", new_id)


def patch_interrupts(module: ModuleType) -> None:
    def initialise(method: Any, interrupt: Any, /, *args: Any, **kwargs: Any) -> None:
        method(interrupt, *args, **kwargs)
        # Before 0.6 it has no id, but the path of its task, each part as `node:id`.
        if path := getattr(interrupt, "ns", None):
            ids = [*(part.rpartition(":")[2] for part in path), interrupt.interrupt_id]
        else:
            ids = [getattr(interrupt, "id", "")]
        for issued in ids:
            current_state().add_issued_id(issued)

    wrap(module.Interrupt, "__init__", initialise)
