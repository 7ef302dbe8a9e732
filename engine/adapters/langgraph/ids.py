"""Notes the ids that LangChain and LangGraph make up, so that a diff passes over them."""

import sys
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.capture.run_state import note_issued, note_issued_under

_PREFIXES = ("lc_", "lc_run--")


def patch_messages(module: ModuleType) -> None:
    assign = module.BaseMessage.__setattr__

    def assign_and_note(message: Any, name: str, value: Any) -> None:
        # An id that the user's code gives a message may mean something, and is compared.
        if name == "id":
            assigner = sys._getframe(1).f_globals.get("__name__", "")
            if isinstance(value, str) and value.startswith(_PREFIXES):
                note_issued_under(*_PREFIXES)
            elif assigner.startswith(("langchain_core.", "langchain.", "langgraph.")):
                note_issued(value)
        assign(message, name, value)

    def ensure_id(function: Any, /, *args: Any) -> Any:
        note_issued_under(*_PREFIXES)
        return function(*args)

    module.BaseMessage.__setattr__ = assign_and_note
    wrap(module, "ensure_id", ensure_id)


def patch_inputs(module: ModuleType) -> None:
    def new_id(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        note_issued(issued := function(*args, **kwargs))
        return issued

    wrap(module, "_new_id", new_id)


def patch_interrupts(module: ModuleType) -> None:
    def initialise(method: Any, interrupt: Any, /, *args: Any, **kwargs: Any) -> None:
        method(interrupt, *args, **kwargs)
        note_issued(interrupt.id)

    wrap(module.Interrupt, "__init__", initialise)
