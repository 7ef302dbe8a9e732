"""`@agent(output=)`: stores what the user's function chooses, in place of the whole output."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from replay_engine.calls import Ending
from replay_engine.capture.signatures import Signature
from replay_engine.capture.values.decode import annotations_of, restore_parts
from replay_engine.capture.values.encode import store_output
from replay_engine.stored import OPAQUE, Stored


def chosen_ending(
    ending: Ending, whole: Any, choose: Callable[[Any], object], agent: Signature
) -> Ending:
    """The ending with `choose(whole)` as its output. If that raises, the output counts as lost."""
    kinds = {type(item) for item in whole} if type(whole) is list else {type(whole)}

    def choose_stored(output: Stored) -> Stored:
        hints = [*kinds, *agent.annotations.values(), *annotations_of(choose).values()]
        return _chosen(choose, restore_parts(output, hints, {}, lambda _: object()))

    count = len(whole) if ending.streamed else 0
    output = _chosen(choose, whole)
    return replace(ending, output=output, streamed=False, items=count, choose=choose_stored)


def _chosen(choose: Callable[[Any], object], whole: Any) -> Stored:
    try:
        return store_output(choose(whole))
    except Exception as error:
        return Stored(
            None, {"": f"{OPAQUE}the result of output=, which raised {type(error).__name__}"}
        )
