"""Joins the calls that a model asked for with the spans and messages that show how they went."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise

from replay_engine.importing.chat.turns import Decided, Turn, paired, results_after
from replay_engine.importing.layers import Node
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj


@dataclass(eq=False, slots=True)
class Asked:
    """A call that a model asked for, and the span that ran it, if one did."""

    model: Node
    slot: int
    call: Decided
    span: Node | None = None

    @property
    def has_siblings(self) -> bool:
        reply = self.model.reading.reply
        return reply is not None and len(reply.calls) > 1


def join_calls(calls: list[Node]) -> list[Asked]:
    """Every call that the models asked for. Each tool span goes to one at most."""
    asked: list[Asked] = []
    waiting: list[Asked] = []
    for node in calls:
        if reply := node.reading.reply:
            new = [Asked(node, slot, call) for slot, call in enumerate(reply.calls)]
            asked += new
            waiting = new + waiting  # real runs reuse ids, so the latest answer comes first
        elif node.reading.kind == "tool" and (match := _match(node, waiting)):
            match.span = node
            waiting.remove(match)
    return asked


def mark_plain_tools(nodes: list[Node]) -> None:
    """Makes a tool of each plain span that has the name and arguments of a call with no span.

    A span from `@observe`, from `@traceable` or made by hand need not say what it is.
    """
    plain = [node for node in nodes if node.reading.kind is None and not node.is_absorbed]
    for entry in join_calls([node for node in nodes if node.is_call]):
        if entry.span is None and (ran := next((n for n in plain if _ran(n, entry)), None)):
            plain.remove(ran)
            ran.reading = replace(
                ran.reading, kind="tool", input=entry.call.arguments, call_id=entry.call.id
            )


def _ran(node: Node, asked: Asked) -> bool:
    if node.name != asked.call.name or node.start_us < asked.model.start_us:
        return False
    if node in asked.model.ancestors():
        return False
    given, wanted = unwrapped(node.reading.input), asked.call.arguments
    return given == wanted or (isinstance(wanted, dict) and given == {"args": [*wanted.values()]})


def in_causal_order(calls: list[Node], asked: list[Asked]) -> list[Node]:
    """Clocks disagree. A tool ran before the first request that shows its result."""
    ordered = list(calls)
    for entry in asked:
        if entry.span is None or not entry.call.id or _was_made_before(entry):
            continue
        for node in ordered[ordered.index(entry.model) + 1 : ordered.index(entry.span)]:
            turns = node.reading.turns
            if any(turn.call_id == entry.call.id for turn in turns) and any(
                _slot_in(turn, entry.call) is not None for turn in turns
            ):
                ordered.remove(entry.span)
                ordered.insert(ordered.index(node), entry.span)
                took = entry.span.end_us - entry.span.start_us
                entry.span.start_us = max(entry.model.end_us, node.start_us - took)
                entry.span.end_us = node.start_us
                break
    return ordered


def _match(tool: Node, waiting: list[Asked]) -> Asked | None:
    call_id, arguments = tool.reading.call_id, unwrapped(tool.reading.input)
    by_id = [entry for entry in waiting if call_id and entry.call.id == call_id]
    by_name = [
        entry
        for entry in waiting
        if entry.call.name == tool.name and not (call_id and entry.call.id)
    ]
    exact = [entry for entry in by_id or by_name if entry.call.arguments == arguments]
    return next(iter(exact or by_id or by_name), None)


def arguments_of(tool: Node, asked: Asked | None) -> Json:
    """The arguments by name: the span's own, unless only the model's answer has them so."""
    given = tool.reading.input
    if asked and (given == asked.call.arguments or not _is_plain(given)):
        return asked.call.arguments
    return unwrapped(given)


def unwrapped(given: Json) -> Json:
    """Arguments without what frameworks record around them."""
    given = tj.load_repr(given)
    if not isinstance(given, dict):
        return None if given is None else {"input": given}
    if given.keys() == {"input"} and isinstance(inner := tj.load_repr(given["input"]), dict):
        return inner
    if isinstance(given.get("args"), list) and isinstance(given.get("kwargs"), dict):
        return ({"args": given["args"]} if given["args"] else {}) | given["kwargs"]
    if "input_str" in given:  # OpenLLMetry, for LangChain
        return unwrapped(given.get("inputs") or given["input_str"])
    if given.get("type") == "tool_call" and isinstance(given.get("args"), dict):
        return given["args"]
    if "tool_string" in given and "calling" in given:  # CrewAI
        written = tj.load_repr(str(given["calling"]).partition(" arguments=")[2])
        return written if isinstance(written, dict) else given
    return given


def _is_plain(given: Json) -> bool:
    return isinstance(given, dict) and given.keys() != {"input"} and unwrapped(given) == given


def result_shown(asked: Asked, later: list[Node]) -> Turn | None:
    """The call's result, as the first later request to hold it showed it to the model."""
    before = len(asked.model.reading.turns)
    for model in later:
        turns = model.reading.turns
        for index in reversed(range(len(turns))):
            slot = _slot_in(turns[index], asked.call)
            # With no id to go by, an equal call from earlier in the chat must not be taken.
            if slot is not None and (index >= before or not _was_made_before(asked)):
                if result := results_after(paired(turns), index)[slot]:
                    return result
                break
        if result := _observation(asked, turns):
            return result
    return None


def _slot_in(turn: Turn, call: Decided) -> int | None:
    return next(
        (
            slot
            for slot, other in enumerate(turn.calls)
            if other.name == call.name
            and other.arguments == call.arguments
            and (other.id == call.id or not (other.id and call.id))
        ),
        None,
    )


def _was_made_before(asked: Asked) -> bool:
    return any(_slot_in(turn, asked.call) is not None for turn in asked.model.reading.turns)


def _observation(asked: Asked, turns: list[Turn]) -> Turn | None:
    """smolagents writes a call and its result into the text of two messages."""
    if not asked.call.id or asked.has_siblings:
        return None
    for said, seen in pairwise(turns):
        if "Calling tools:" in said.text and f"'id': '{asked.call.id}'" in said.text:
            found = re.match(r"(?:Call id: \S+\n)?Observation:\n(.*)", seen.text, re.DOTALL)
            return Turn("tool", result=found[1]) if found else None
    return None
