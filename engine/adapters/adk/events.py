"""Says what counts of the events that an ADK agent returns or yields."""

from types import ModuleType
from typing import Any

from replay_engine.capture.values.encode import compare_as


def patch(module: ModuleType) -> None:
    compare_as(module.Event, said)


def said(event: Any) -> dict[str, Any]:
    """An event without its ids, its time and its token counts."""
    parts = (event.content.parts or ()) if event.content else ()
    members = {
        "author": event.author,
        "text": "".join(part.text for part in parts if part.text and not part.thought),
        "calls": [{"name": call.name, "args": call.args} for call in event.get_function_calls()],
        "results": [one.response for one in event.get_function_responses()],
        "state": event.actions.state_delta,
        "transfer": event.actions.transfer_to_agent,
        "output": getattr(event, "output", None),
        "error": event.error_code,
    }
    return {name: value for name, value in members.items() if value}
